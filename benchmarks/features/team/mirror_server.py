from mcp.server import MCPServer

server = MCPServer("mirror")


@server.tool(structured_output=False)
async def reflect(text: str) -> str:
    """Gives its text back."""
    return text


server.run()
