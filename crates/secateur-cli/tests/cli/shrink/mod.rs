//! Dedupe, undo and optimize.

mod dedupe;
mod histories;
mod model;
mod optimize;
mod refusals;
mod undo;
mod versions;

pub(crate) use optimize::make_inline;
