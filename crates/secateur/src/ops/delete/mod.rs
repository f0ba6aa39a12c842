//! Deleting sessions for good.

pub(crate) mod apply;
pub(crate) mod plan;
