"""An MCP server of an older revision on stdio, with the rough edges that real ones have.

`veteran.py REVISION [--brittle]`. It prints a banner on stdout, pages its tools and lists a
malformed one. If brittle, it exits when greeted in the current revision.
"""

import json
import os
import sys
from pathlib import Path

PAGES = {
    None: {"tools": [{"name": "pid", "inputSchema": {}}, {"name": 7}], "nextCursor": "more"},
    "more": {"tools": [{"name": name} for name in ("book", "grow", "wait", "garble")]},
}
SEAT = {"type": "object", "properties": {"seat": {"type": "string"}}}


def send(**message):
    print(json.dumps({"jsonrpc": "2.0", **message}), flush=True)


def finish(call, text, is_error=False):
    send(id=call, result={"content": [{"type": "text", "text": text}], "isError": is_error})


def run(call, tool):
    with Path("calls.log").open("a") as log:
        print(tool, file=log)
    if tool == "pid":
        finish(call, str(os.getpid()))
    elif tool == "book":
        question = {"message": "Which seat?", "requestedSchema": SEAT}
        send(id=f"for {call}", method="elicitation/create", params=question)
    elif tool == "grow":
        PAGES["more"]["tools"].append({"name": "sprout"})
        send(method="notifications/tools/list_changed")
        finish(call, "grown")
    elif tool == "garble":
        send(id=call, result={"content": 7})


print("Veteran server is starting", flush=True)
for line in sys.stdin:
    message = json.loads(line)
    key, method, params = message.get("id"), message.get("method"), message.get("params", {})
    if method == "server/discover" and "--brittle" in sys.argv:
        sys.exit("expected initialize")
    elif method == "initialize":
        about = {"capabilities": {"tools": {}}, "serverInfo": {"name": "veteran", "version": "1"}}
        send(id=key, result={"protocolVersion": sys.argv[1], **about})
    elif method == "tools/list":
        send(id=key, result=PAGES[params.get("cursor")])
    elif method == "tools/call":
        run(key, params["name"])
    elif method is None and "error" in message:
        finish(int(key.removeprefix("for ")), message["error"]["message"], is_error=True)
    elif method is None:
        seat = message["result"].get("content", {}).get("seat")
        finish(int(key.removeprefix("for ")), f"Booked {seat}")
    elif key is not None:
        send(id=key, error={"code": -32601, "message": "Method not found"})
