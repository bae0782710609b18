from mcp.server import MCPServer

server = MCPServer("orders", log_level="WARNING")


@server.tool(structured_output=False)
def count(week: str) -> int:
    return 42


@server.tool(name="list")
def list_orders(week: str) -> list[int]:
    return [7, 8]


@server.tool()
def refund(order: int) -> str:
    return f"Refunded {order}."


server.run()
