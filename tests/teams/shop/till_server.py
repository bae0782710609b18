"""A till whose every charge is a line in a file, so that tests can count them."""

import os
from pathlib import Path

from mcp.server import MCPServer
from mcp.server.mcpserver import Context
from mcp.types import ToolAnnotations

server = MCPServer("till")
READ_ONLY = ToolAnnotations(read_only_hint=True)
counted = []


def record(tag, line):
    with Path(f"{tag}.log").open("a") as log:
        print(line, file=log)


@server.tool(annotations=READ_ONLY)
def total(week: int) -> int:
    """The orders of a week."""
    return week * 100


@server.tool(annotations=READ_ONLY)
def count() -> dict:
    """How often this process was asked."""
    counted.append(1)
    return {"pid": os.getpid(), "count": len(counted)}


@server.tool()
def charge(tag: str, context: Context, then_die: bool = False) -> str:
    """Charges a card."""
    record(tag, context.request_context.meta["shoal/idempotencyKey"])
    if then_die and len(Path(f"{tag}.log").read_text().split()) == 1:
        os._exit(1)
    return "charged"


@server.tool()
def refund(tag: str, amount: int) -> str:
    """Pays money back."""
    record(tag, amount)
    return f"refunded {amount}"


server.run()
