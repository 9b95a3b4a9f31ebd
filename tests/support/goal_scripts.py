"""A scripted model that makes the calls that its goal lists, and tools that keep what reached them."""

import contextlib
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import httpx

from triga import Context, ToolError, call, tool


def use(name, /, **arguments):
    return [[name, arguments]]


def goal(*turns):
    """Each turn is a `use`, or a sum of them."""
    return json.dumps(turns)


def obey(prompt):
    turns = json.JSONDecoder().raw_decode(prompt.text.rpartition("Your task: ")[2])[0]
    if prompt.turn > len(turns):
        return json.dumps(prompt.results)
    return [call(name, **arguments) for name, arguments in turns[prompt.turn - 1]]


def results(run):
    return json.loads(run.wait().output)


def codes(run):
    return [each.error and each.error.code for task in run.tasks() for each in task.calls]


def http(client):
    """An HTTP client with the same credentials."""
    headers = {"Authorization": f"Bearer {client._client._token}"}
    return httpx.Client(base_url=client.url, headers=headers, trust_env=False)


class Bank:
    def __init__(self):
        self.paid, self.queries = [], []

    def pay(self, **options):
        @tool(**options)
        def pay(amount: float, to: str = "shop") -> str:
            self.paid.append((amount, to))
            return "paid"

        return pay

    def query(self, **options):
        @tool(effect="read", **options)
        def query(ctx: Context, sql: str = "") -> object:
            self.queries.append(sql)
            if sql.startswith("bad"):
                raise ToolError("The database is down.")
            return ctx.data_scope or "rows"

        return query


@contextlib.contextmanager
def web_server(answer):
    """`answer(path, headers, body)` gives a status and a body. Yields the URL."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            status, content = answer(self.path, dict(self.headers), body)
            content = content if isinstance(content, bytes) else json.dumps(content).encode()
            with contextlib.suppress(ConnectionError):  # its client may have been killed
                self.send_response(status)
                self.send_header("Content-Type", "application/json")
                self.send_header("Content-Length", str(len(content)))
                self.end_headers()
                self.wfile.write(content)

        do_POST = do_GET

        def log_message(self, *args):
            pass

    class Server(ThreadingHTTPServer):
        request_queue_size = 512

    with Server(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


def completion(text="", calls=(), tokens=(10, 5), **usage):
    """A reply of Chat Completions."""
    functions = [{"name": name, "arguments": json.dumps(arguments)} for name, arguments in calls]
    message = {"content": text, "tool_calls": [{"id": "c", "function": each} for each in functions]}
    usage |= {"prompt_tokens": tokens[0], "completion_tokens": tokens[1]}
    return {"choices": [{"message": message, "finish_reason": "stop"}], "usage": usage}
