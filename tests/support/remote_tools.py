import inspect
import json
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

from triga.testing import ScriptedModel, call

KEY = "hunter2-open-sesame"
# The goal is the list of calls to make.
MODEL = ScriptedModel(
    lambda prompt: [call(name, **args) for name, args in json.JSONDecoder().raw_decode(prompt.text)[0]],
    "Done",
)


def make(client, *calls, **options):
    run = client.run(json.dumps(calls), **options)
    return run, run.tasks()[0].calls


def one(client, tool, /, **args):
    return make(client, (tool, args))[1][0]


def until(condition):
    while not condition():
        time.sleep(0.02)


class Web:
    """`answer` gives (status, headers, body), or None to hang up. A body may be a generator."""

    def __init__(self):
        self.seen, self.answered, self.answer = [], [], lambda request: (200, {}, {"ok": True})
        web = self

        class Handler(BaseHTTPRequestHandler):
            def handle_any(self):
                body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
                request = SimpleNamespace(
                    method=self.command, path=self.path, headers=self.headers, body=body
                )
                web.seen.append(request)
                if (answer := web.answer(request)) is None:
                    return
                status, headers, body = answer
                if not inspect.isgenerator(body):
                    body = [body if isinstance(body, bytes) else json.dumps(body).encode()]
                    headers = {"Content-Length": len(body[0])} | headers
                self.send_response(status)
                for header in ({"Content-Type": "application/json"} | headers).items():
                    self.send_header(*header)
                self.end_headers()
                for part in body:
                    self.wfile.write(part)
                web.answered.append(request)

            do_GET = do_POST = do_PUT = do_DELETE = handle_any

            def log_message(self, *args):
                pass

        self._server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self._server.server_port}"
        threading.Thread(target=self._server.serve_forever, args=[0.01], daemon=True).start()

    def __enter__(self):
        return self

    def __exit__(self, *error):
        self._server.shutdown()
        self._server.server_close()
