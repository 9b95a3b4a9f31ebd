"""The system that the tools act on, over HTTP. It is no part of Triga, never dies, and keeps the ledger.

One connection is one call. It applies every write that it is sent, however often: preventing repeats is
Triga's job. It applies none for a caller that has died, so that its answer to a look-up is final.
"""

import json
import socket
import socketserver
import sys
import threading
import time
from contextlib import suppress
from http.server import BaseHTTPRequestHandler
from pathlib import Path
from typing import Any

import httpx


class Target(socketserver.ThreadingUnixStreamServer):
    daemon_threads = True
    request_queue_size = 1024

    def __init__(self, folder: Path) -> None:
        super().__init__(str(folder / "target.sock"), Call)
        self.lock = threading.Lock()
        self.calls: dict[socket.socket, str] = {}
        self.applied: set[str] = set()
        self.timeouts_due = 0
        """How many of the next writes are applied, and then answered with a 504."""
        self._ledger = (folder / "ledger.jsonl").open("a", buffering=1)

    def note(self, event: str, call: dict[str, Any]) -> None:
        self._ledger.write(json.dumps({"event": event} | call) + "\n")


class Call(BaseHTTPRequestHandler):
    server: Any

    def handle(self) -> None:
        with suppress(ConnectionError):  # the caller has been killed
            super().handle()

    def do_POST(self) -> None:
        if not (body := self.rfile.read(int(self.headers["Content-Length"]))):
            return
        call, status, answer = json.loads(body), 200, None
        match call["effect"]:
            case "lookup":
                answer = self._look_up(call)
            case "note":
                with self.server.lock:
                    self.server.note(call["event"], call)
            case "timeouts":
                with self.server.lock:
                    self.server.timeouts_due += call["count"]
            case _:
                answer = self._serve(call)
                if self._times_out(call):
                    status, answer = 504, None
        reply = json.dumps(answer).encode()
        self.send_response(status)
        self.send_header("Content-Length", str(len(reply)))
        self.end_headers()
        self.wfile.write(reply)

    def log_message(self, format: str, *args: Any) -> None:
        """The ledger is the log."""

    def _times_out(self, call: dict[str, Any]) -> bool:
        with self.server.lock:
            if (
                call["effect"] != "write"
                or not self.server.timeouts_due
                or not _is_connected(self.connection)
            ):
                return False
            self.server.timeouts_due -= 1
            self.server.note("504", call)
            return True

    def _look_up(self, call: dict[str, Any]) -> str | None:
        with self.server.lock:
            self.server.note("lookup", call)
            return f"ok-{call['name']}" if call["name"] in self.server.applied else None

    def _serve(self, call: dict[str, Any]) -> str:
        target = self.server
        with target.lock:
            others = [c for c, pool in target.calls.items() if pool == call["pool"] and _is_connected(c)]
            target.calls[self.connection] = call["pool"]
            target.note("begin", call | {"at_once": len(others) + 1})
        time.sleep(call["seconds"] / 2)
        with target.lock:
            if call["effect"] != "read" and _is_connected(self.connection):
                target.applied.add(call["name"])
                target.note("applied", call)
        time.sleep(call["seconds"] / 2)
        with target.lock:
            del target.calls[self.connection]
        return f"ok-{call['name']}"


def _is_connected(connection: socket.socket) -> bool:
    try:
        return connection.recv(1, socket.MSG_PEEK | socket.MSG_DONTWAIT) != b""
    except OSError as error:
        return isinstance(error, BlockingIOError)


def ask(folder: Path, **call: Any) -> str | None:
    """What a tool, a hook or the operator does to reach the target. Returns a receipt, if there is one."""
    # Nothing here is TLS, and loading the certificates would cost more than the call.
    transport = httpx.HTTPTransport(uds=str(folder / "target.sock"), verify=False)
    with httpx.Client(transport=transport, timeout=None, trust_env=False) as client:
        return client.post("http://localhost/", json=call).raise_for_status().json()


if __name__ == "__main__":
    threading.Thread(target=Target(Path(sys.argv[1])).serve_forever, daemon=True).start()
    print("ready", flush=True)
    sys.stdin.read()  # it ends with whoever started it
