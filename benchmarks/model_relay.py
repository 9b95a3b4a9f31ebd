"""Stands between a runtime and a Chat Completions server, to count and to write down what passes."""

import json
import threading
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any, TextIO

import httpx


class Relay(ThreadingHTTPServer):
    def __init__(self, upstream: httpx.Client, transcript: TextIO | None) -> None:
        super().__init__(("127.0.0.1", 0), _Exchange)
        self.url = f"http://127.0.0.1:{self.server_port}/v1"
        self.upstream = upstream
        self._used: Counter[str] = Counter()
        self._open = 0
        self._transcript = transcript
        self._lock = threading.Condition()

    @contextmanager
    def exchange(self) -> Iterator[Counter[str]]:
        """Yields the count that one request adds to."""
        with self._lock:
            self._open += 1
        try:
            yield self._used
        finally:
            with self._lock:
                self._open -= 1
                self._lock.notify_all()

    def take_count(self) -> Counter[str]:
        """Returns the `calls`, `prompt_tokens` and `completion_tokens` since it was last asked."""
        with self._lock:
            # A runtime can end its run before the last reply has been counted.
            self._lock.wait_for(lambda: not self._open, timeout=60)
            used, self._used = self._used, Counter()
        return used

    def write(self, text: str) -> None:
        if self._transcript:
            with self._lock:
                print(text, end="\n\n", file=self._transcript, flush=True)


@contextmanager
def relay_to(upstream: httpx.Client, transcript: TextIO | None) -> Iterator[Relay]:
    with Relay(upstream, transcript) as relay:
        threading.Thread(target=relay.serve_forever, daemon=True).start()
        try:
            yield relay
        finally:
            relay.shutdown()


class _Exchange(BaseHTTPRequestHandler):
    server: Any

    def do_POST(self) -> None:
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        with self.server.exchange() as used:
            used["calls"] += 1
            number = used["calls"]
            reply, usage = _read_reply(self._pass_on(request))
            used.update({name: usage.get(name) or 0 for name in ("prompt_tokens", "completion_tokens")})
            self.server.write(
                f"==== request {number}\n{_show_request(request)}\n==== reply {number}\n{reply}"
            )

    def log_message(self, format: str, *args: Any) -> None:
        """The transcript is the log."""

    def _pass_on(self, request: dict[str, Any]) -> str:
        """Returns as much of the reply as came. If either side hangs up, so does the relay."""
        body = b""
        with (
            suppress(httpx.TransportError, ConnectionError),
            self.server.upstream.stream("POST", "chat/completions", json=request) as response,
        ):
            self.send_response(response.status_code)
            self.send_header("Content-Type", response.headers.get("Content-Type", "application/json"))
            self.end_headers()
            for chunk in response.iter_bytes():
                body += chunk
                self.wfile.write(chunk)
        return body.decode(errors="replace")


def _show_request(request: dict[str, Any]) -> str:
    lines = [
        f"[{name}] {json.dumps(request[name])}" for name in ("tools", "response_format") if name in request
    ]
    for message in request["messages"]:
        lines += [f"[{message['role']}]", _show_message(message)]
    return "\n".join(lines)


def _show_message(message: dict[str, Any]) -> str:
    """Returns the text and the calls of a message, or of a streamed piece of one."""
    functions = [call.get("function", {}) for call in message.get("tool_calls") or ()]
    calls = [
        (f"\n[call {f['name']}] " if f.get("name") else "") + (f.get("arguments") or "") for f in functions
    ]
    return str(message.get("content") or "") + "".join(calls)


def _read_reply(body: str) -> tuple[str, dict[str, Any]]:
    """Returns what the model said and its usage, from a stream or from one document."""
    events = [line.removeprefix("data:") for line in body.split("\n") if line.startswith("data:")]
    said, usage = "", {}
    for event in events or [body]:
        with suppress(ValueError):  # the stream's last event is no JSON
            part = json.loads(event)
            usage = part.get("usage") or usage
            for choice in part.get("choices") or ():
                said += _show_message(choice.get("delta") or choice.get("message") or {})
    return said or body, usage
