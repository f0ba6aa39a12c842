//! Permanently deleting sessions.

pub(crate) mod apply;
pub(crate) mod plan;
