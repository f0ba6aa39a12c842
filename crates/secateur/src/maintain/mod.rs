//! Work on a whole store: explaining its size, checking it, and making it smaller.

pub(crate) mod holders;
pub(crate) mod shrink;

pub use holders::{Holder, holders};
pub use shrink::*;
