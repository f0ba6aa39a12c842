//! The undo file of a dedupe: recording the rows that go, and putting them back.

mod erase;
mod file;
mod record;
mod restore;

pub(super) use record::Recorder;
pub use restore::{UndoReport, Unrestored, undo};

/// The key in `state_meta` of the random id by which an undo file knows its store.
const STORE_ID_KEY: &str = "secateur.store_id";
/// An undo file is named like its store, followed by these with a time between them.
const NAME_START: &str = ".dedupe-";
const NAME_END: &str = ".undo";
