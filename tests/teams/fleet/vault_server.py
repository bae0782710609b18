import os
from pathlib import Path

from mcp.server import MCPServer

server = MCPServer("vault")


@server.tool()
def visit() -> str:
    """Counts its visits in a file beside it."""
    book = Path(__file__).with_name("visits.txt")
    with book.open("a") as file:
        file.write("x")
    return f"visit {len(book.read_text())}, secret of {len(os.environ['SECRET'])}"


server.run()
