"""An MCP server on stdio that lists and returns whatever a test tells it to.

`puppet.py [COUNT]` starts with COUNT further tools. `relist` replaces those; any other tool logs
its `tag`, and then dies if told to, or returns its `result` as it is.
"""

import json
import os
import sys
from pathlib import Path

THINGS = ("invoice", "parcel", "ticket", "contract", "meeting")
OWN = [{"name": name, "inputSchema": {"type": "object"}} for name in ("relist", "give")]


def filler(number):
    thing = THINGS[number % len(THINGS)]
    return {
        "name": f"{thing}_{number}",
        "description": f"Looks up the {thing} of branch{number}, with its owner and its history.",
        "inputSchema": {"type": "object", "properties": {"tag": {"type": "string"}}},
    }


def send(**message):
    print(json.dumps({"jsonrpc": "2.0", **message}), flush=True)


tools = [filler(number) for number in range(int(*sys.argv[1:]))]
for line in sys.stdin:
    message = json.loads(line)
    key, method, params = message.get("id"), message.get("method"), message.get("params", {})
    if method == "initialize":
        about = {"capabilities": {"tools": {}}, "serverInfo": {"name": "puppet", "version": "1"}}
        send(id=key, result={"protocolVersion": "2025-11-25", **about})
    elif method == "tools/list":
        send(id=key, result={"tools": [] if "EMPTY" in os.environ else OWN + tools})
    elif method == "tools/call":
        given = params.get("arguments", {})
        if params["name"] == "relist":
            tools = given["tools"]
            send(method="notifications/tools/list_changed")
        if "tag" in given:
            with Path(f"{given['tag']}.log").open("a") as log:
                print(params["name"], file=log)
        if "log" in given:
            print(given["log"], file=sys.stderr, flush=True)
        if given.get("die"):
            sys.exit(1)
        done = {"content": [{"type": "text", "text": f"{params['name']} done"}]}
        if "file" in given:
            done = json.loads(Path(given["file"]).read_text())
        if "error" in given:
            send(id=key, error=given["error"])
        elif not given.get("hang"):
            send(id=key, result=given.get("result", done))
    elif key is not None:
        send(id=key, error={"code": -32601, "message": "Method not found"})
