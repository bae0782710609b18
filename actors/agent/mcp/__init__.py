"""The MCP client. Only `types` can be imported without loading the mcp library."""
