"""An MCP server with no SDK, so that it starts at once and can misbehave."""

import json
import os
import subprocess
import sys
import time
from pathlib import Path

COUNT = {
    "$defs": {"n": {"type": "integer", "minimum": 1}},
    "properties": {"max_count": {"$ref": "#/$defs/n"}},
}
ODD_NAMES = {"$top": {"type": "integer"}, "filter[id]": {}, "filter_id": {}}
TOOLS = [
    {"name": "echo", "inputSchema": {"type": "object", **COUNT}, "annotations": {"readOnlyHint": True}},
    {"name": "far", "inputSchema": {"type": "object", "properties": {"a": {"$ref": "other.json"}}}},
    {"name": "hang", "inputSchema": {"type": "object", "properties": {"note": {"type": "string"}}}},
    {"name": "page", "inputSchema": {"type": "object", "properties": ODD_NAMES, "required": ["$top"]}},
    *({"name": name, "inputSchema": {"type": "object"}} for name in ("pid", "die", "leak", "draw", "flood")),
]


def answer(message):
    reply, params = {"jsonrpc": "2.0", "id": message["id"]}, message.get("params", {})
    if message["method"] == "initialize":
        about = {"name": "plain", "version": "1"}
        return reply | {"result": {"protocolVersion": "2025-06-18", "capabilities": {}, "serverInfo": about}}
    if message["method"] == "tools/list":
        page = {"tools": TOOLS[2:]} if params.get("cursor") else {"tools": TOOLS[:2], "nextCursor": "2"}
        return reply | {"result": page}
    if message["method"] == "tools/call":
        return reply | {"result": {"content": []} | result(params["name"], params["arguments"])}
    return reply | {"error": {"code": -32601, "message": "No such method"}}


def result(name, arguments):
    if name == "die":
        subprocess.Popen(["sleep", "100"])  # which keeps the pipes open
        os._exit(1)
    if name == "hang":
        Path(arguments["note"]).write_text(str(os.getpid()))
        time.sleep(100)
    if name == "leak":
        return {"isError": True, "content": [{"type": "text", "text": f"Bad key {os.environ['KEY']}"}]}
    if name == "draw":
        return {"content": [{"type": "image", "data": "UE5H", "mimeType": "image/png"}]}
    if name == "flood":
        return {"content": [{"type": "text", "text": "x" * 17 * 2**20}]}
    return {"structuredContent": {"result": os.getpid()} if name == "pid" else arguments}


if __name__ == "__main__":
    print("A banner that is no message", flush=True)
    for message in map(json.loads, sys.stdin):
        if "id" in message:
            print(json.dumps(answer(message)), flush=True)
