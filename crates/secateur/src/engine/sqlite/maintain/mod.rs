//! Work on a whole file: explaining its size, checking it, making it smaller, and moving sessions to the cold file.

pub(crate) mod backup;
pub(crate) mod check;
pub(crate) mod dedupe;
pub(crate) mod erase;
pub(crate) mod freeze;
pub(crate) mod optimize;
mod put_back;
pub(crate) mod repair;
pub(crate) mod stats;
pub(crate) mod storage;
pub(crate) mod surroundings;
pub(crate) mod thaw;
pub(crate) mod undo;
