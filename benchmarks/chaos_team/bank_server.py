"""A bank that ignores idempotency keys: every call that reaches it is a line in a file."""

import asyncio
import time
from pathlib import Path

from mcp.server import MCPServer
from mcp.types import ToolAnnotations

HALF_A_CALL_S = 0.15

server = MCPServer("bank")


async def record(book: str, invoice: str) -> None:
    """A kill can fall before the line is written, or between the line and the reply."""
    await asyncio.sleep(HALF_A_CALL_S)
    with Path(f"{book}.log").open("a") as log:
        log.write(f"{invoice} {time.time()}\n")
    await asyncio.sleep(HALF_A_CALL_S)


@server.tool(annotations=ToolAnnotations(read_only_hint=True))
async def look_up(invoice: str) -> str:
    """Says whether an invoice is due."""
    await record("look_up", invoice)
    return "due"


@server.tool()
async def pay(invoice: str) -> str:
    """Pays an invoice."""
    await record("pay", invoice)
    return "paid"


server.run()
