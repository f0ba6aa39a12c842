//! What the `rpc` and `mcp` servers share.

pub(crate) mod lines;
pub(crate) mod page;
