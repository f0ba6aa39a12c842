//! The logic of each store operation. It works with any storage engine, so there is no SQL here.

pub(crate) mod append;
pub(crate) mod archive;
pub(crate) mod client;
pub(crate) mod compact;
pub(crate) mod delete;
pub(crate) mod edit;
pub(crate) mod fit;
pub(crate) mod fork;
pub(crate) mod full_history;
pub(crate) mod history;
pub(crate) mod list;
pub(crate) mod open_session;
pub(crate) mod originals;
pub(crate) mod owned;
pub(crate) mod pin;
pub(crate) mod prune;
pub(crate) mod recall;
pub(crate) mod rename;
pub(crate) mod replay;
pub(crate) mod restore;
pub(crate) mod results;
pub(crate) mod rewind;
pub(crate) mod search;
pub(crate) mod sessions;
pub(crate) mod splitter;
pub(crate) mod system_prompt;
