"""The commands of the MCP servers in `apps/`, and their answers over HTTP."""

import json
import sys

from support.apps import odd_mcp, plain_mcp

ODD = [sys.executable, odd_mcp.__file__]


def speak(request):
    if request.method != "POST":
        return 405, {}, b""
    if "id" not in (message := json.loads(request.body)):
        return 202, {}, b""
    body = odd_mcp.answer(message)
    if request.path == "/json":
        return 200, {"Content-Type": "text/plain"}, body
    data = b"\n".join(b"data: " + line for line in body.splitlines())
    return 200, {"Content-Type": "text/event-stream"}, b"data: Welcome\n\nevent: reply\n" + data


PLAIN = [sys.executable, plain_mcp.__file__]


def speak_mcp(web):
    web.session = "first"

    def answer(request):
        if request.method != "POST":
            return 405, {}, b""
        if request.headers.get("Mcp-Session-Id", web.session) != web.session:
            return 404, {}, b""
        if "id" not in (message := json.loads(request.body)):
            return 202, {}, b""
        if message.get("params", {}).get("name") == "die":
            return web.on_die
        return 200, {"Mcp-Session-Id": web.session}, plain_mcp.answer(message)

    web.answer = answer
