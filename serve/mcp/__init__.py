"""The team as an MCP server, over HTTP or on stdio."""
