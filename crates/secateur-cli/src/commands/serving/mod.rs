//! Code shared by the `rpc` and `mcp` servers: reading input lines, and paging long text.

pub(crate) mod history;
pub(crate) mod lines;
pub(crate) mod page;
