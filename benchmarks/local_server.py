"""Serves a model from Triga's local engine as Chat Completions, so that a peer can be given the same one.

    python benchmarks/local_server.py HuggingFaceTB/SmolLM3-3B [--port 8080]

Tools go to the model's chat template, which must ask for calls in `<tool_call>` tags, as SmolLM3's does.
"""

import argparse
import json
import re
import uuid
from collections.abc import Iterator
from http.server import BaseHTTPRequestHandler, HTTPServer
from typing import Any

from triga.errors import ModelError
from triga.runtime.models.local.engine import Engine
from triga.runtime.models.local.host import Hosting
from triga.runtime.models.local.model import PREFIX, LocalModel
from triga.runtime.models.local.protocol import GenerateRequest

_WINDOW = 8192
_CALL = re.compile(r"<tool_call>(.*?)</tool_call>", re.DOTALL)


class ChatEngine(Engine):
    """Shows the model its tools in its own format, and keeps the tags around its calls."""

    _tools: list[dict[str, Any]] | None = None

    def complete(self, request: dict[str, Any]) -> dict[str, Any]:
        """Returns the reply's `message`, `finish_reason` and `usage`."""
        self._tools, self._written = request.get("tools"), []
        *_, last = self.generate(
            GenerateRequest(
                turns=[_turn(message) for message in request["messages"]],
                output_schema=request.get("response_format", {}).get("json_schema", {}).get("schema"),
                max_tokens=request.get("max_tokens") or request.get("max_completion_tokens"),
                temperature=request.get("temperature"),
                window=_WINDOW,
            )
        )
        assert last.tokens
        message = _message(self._tokenizer.decode(self._written, skip_special_tokens=True))
        used = {"prompt_tokens": last.tokens.input, "completion_tokens": last.tokens.output}
        return {
            "message": message,
            "finish_reason": "length"
            if last.cut_short
            else "tool_calls"
            if "tool_calls" in message
            else "stop",
            "usage": used | {"total_tokens": sum(used.values())},
        }

    def _render(self, turns: list[dict[str, str]]) -> str:
        options = {"tokenize": False, "add_generation_prompt": True, "enable_thinking": False}
        return self._tokenizer.apply_chat_template(turns, tools=self._tools, **options)

    def _tokens(self, *arguments: Any) -> Iterator[int]:
        for token in super()._tokens(*arguments):
            self._written.append(token)
            yield token


def _turn(message: dict[str, Any]) -> dict[str, str]:
    """Writes earlier calls into the text, since SmolLM3's template reads nothing else of a message."""
    calls = [call["function"] for call in message.get("tool_calls") or ()]
    tagged = [
        f'<tool_call>\n{{"name": "{c["name"]}", "arguments": {c["arguments"]}}}\n</tool_call>' for c in calls
    ]
    return {"role": message["role"], "content": "\n".join(filter(None, [message.get("content"), *tagged]))}


def _message(text: str) -> dict[str, Any]:
    """Returns a reply with its calls. If a call is malformed, the whole reply stays text."""
    try:
        calls = [json.loads(found) for found in _CALL.findall(text)]
        functions = [{"name": call["name"], "arguments": json.dumps(call["arguments"])} for call in calls]
    except (ValueError, LookupError, TypeError):
        functions = []
    if not functions:
        return {"role": "assistant", "content": text}
    listed = [
        {"index": index, "id": f"call_{uuid.uuid4().hex[:8]}", "type": "function", "function": function}
        for index, function in enumerate(functions)
    ]
    return {"role": "assistant", "content": _CALL.sub("", text).strip() or None, "tool_calls": listed}


class Server(HTTPServer):
    request_queue_size = 64

    def __init__(self, engine: ChatEngine, model: str, port: int) -> None:
        super().__init__(("127.0.0.1", port), _Exchange)
        self.engine, self.model = engine, model


class _Exchange(BaseHTTPRequestHandler):
    server: Any

    def do_GET(self) -> None:
        self._send(200, json.dumps({"data": [{"id": self.server.model}]}))

    def do_POST(self) -> None:
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        try:
            reply = self.server.engine.complete(request)
        except ModelError as error:
            self._send(400, json.dumps({"error": {"message": error.message}}))
            return
        whole = {"id": uuid.uuid4().hex, "model": self.server.model, "created": 0, "usage": reply["usage"]}
        choice = {"index": 0, "finish_reason": reply["finish_reason"]}
        if request.get("stream"):
            event = json.dumps(whole | {"choices": [choice | {"delta": reply["message"]}]})
            self._send(200, f"data: {event}\n\ndata: [DONE]\n\n", "text/event-stream")
        else:
            self._send(200, json.dumps(whole | {"choices": [choice | {"message": reply["message"]}]}))

    def _send(self, status: int, body: str, kind: str = "application/json") -> None:
        self.send_response(status)
        self.send_header("Content-Type", kind)
        self.end_headers()
        self.wfile.write(body.encode())


def main() -> None:
    parser = argparse.ArgumentParser(description=(__doc__ or "").partition("\n")[0])
    parser.add_argument("model", help="a Hugging Face ID or a folder")
    parser.add_argument("--port", type=int, default=8080)
    options = parser.parse_args()
    hosting = Hosting.of(LocalModel(PREFIX + options.model), offline=False)
    with Server(
        ChatEngine(hosting.name, hosting.folder, hosting.threads), options.model, options.port
    ) as server:
        print(f"Serving http://127.0.0.1:{server.server_port}/v1", flush=True)
        server.serve_forever()


if __name__ == "__main__":
    main()
