"""An MCP server whose tool `say` answers with the very bytes that it is given, and whose list is sloppy."""

import json
import os
import sys

OBJECT = {"type": "object"}
SAY = {"name": "say", "inputSchema": OBJECT | {"properties": {"raw": {"type": "string"}}}}
PAGES = [
    [
        SAY,
        SAY | {"name": "later", "execution": {"taskSupport": "required"}},
        {"name": "no_schema", "annotations": "read only"},
        {"name": "no_type", "inputSchema": {"properties": {"n": {"maximum": float("inf")}}}},
        {"name": "doubted", "inputSchema": OBJECT, "annotations": {"readOnlyHint": "false", "title": 7}},
        {"name": "cut", "description": "Party \ud83c", "inputSchema": None, "outputSchema": []},
        {"name": "read_result", "description": ["Two", "lines"], "inputSchema": OBJECT},
        {"name": "1 odd/name", "inputSchema": OBJECT},
    ],
    [],
    [
        SAY,
        {"name": "cut", "inputSchema": OBJECT},
        {"name": "a_list", "inputSchema": {"type": "array"}},
        {"name": "a_text", "inputSchema": "object"},
        {"name": "bad_type", "inputSchema": {"properties": {"n": {"type": "int eger"}}}},
        {"name": "bad_properties", "inputSchema": {"properties": ["n"]}},
        {"description": "Nameless"},
        None,
    ],
]


def answer(message):
    reply, params = {"id": str(message["id"])}, message.get("params", {})
    if "task" in params:
        reply["result"] = {"task": {"taskId": params["arguments"]["raw"], "status": "working"}}
    elif params.get("name") == "say" or message["method"] == "tasks/result":
        raw = params.get("taskId") or params["arguments"]["raw"]
        return raw.replace("@", str(message["id"])).encode("latin-1")
    elif message["method"] == "initialize":
        reply["result"] = {"protocolVersion": "2025-11-25"}
    elif message["method"] != "tools/list":
        reply["error"] = "No such method"
    elif (page := params.get("cursor", 0)) < len(PAGES):
        reply["result"] = {"tools": PAGES[page], "nextCursor": page + 1}
    else:
        reply["error"] = {"code": -32602, "message": "No such page"}
    return json.dumps(reply).encode() + b"\n"


if __name__ == "__main__":
    print(os.environ.get("KEY", ""), file=sys.stderr, flush=True)
    for message in map(json.loads, sys.stdin):
        complaint = b'{"jsonrpc": "2.0", "id": null, "error": {"code": -32601, "message": "What?"}}\n'
        sys.stdout.buffer.write(answer(message) if "id" in message else complaint)
        sys.stdout.buffer.flush()
