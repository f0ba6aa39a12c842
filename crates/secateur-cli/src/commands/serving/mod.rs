//! Code shared by the `rpc` and `mcp` servers: opening the store, reading input lines, and paging long text.

pub(crate) mod history;
pub(crate) mod lines;
pub(crate) mod page;
pub(crate) mod source;
