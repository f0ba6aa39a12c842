//! JSON-RPC, MCP and the plugin commands.
