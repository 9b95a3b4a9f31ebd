import contextlib
import socket
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from ray._private.ray_constants import DEFAULT_DASHBOARD_AGENT_LISTEN_PORT
from support.service import DRILL_APP, Served
from support.waiting import wait_until


@pytest.fixture(scope="session")
def collector():
    """An OTLP endpoint. `spans` holds each span with the PID that sent it."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            request = ExportTraceServiceRequest.FromString(
                self.rfile.read(int(self.headers["Content-Length"]))
            )
            for group in request.resource_spans:
                pid = next(a.value.int_value for a in group.resource.attributes if a.key == "process.pid")
                server.spans += [(pid, span) for scope in group.scope_spans for span in scope.spans]
            self.send_response(200)
            self.send_header("Content-Length", "0")
            self.end_headers()

        def log_message(self, *args):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.spans = []
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture(scope="module")
def rays_usual_agent_port_is_taken():
    """As it is on a machine that runs another Ray."""
    with socket.socket() as holder:
        with contextlib.suppress(OSError):
            holder.bind(("127.0.0.1", DEFAULT_DASHBOARD_AGENT_LISTEN_PORT))
            holder.listen()
        yield


@pytest.fixture(scope="module")
def shared_service(tmp_path_factory, collector, rays_usual_agent_port_is_taken):
    # Ray passes an app of over 100 kB by reference, and needs that again to restart the supervisor.
    app = tmp_path_factory.mktemp("app") / DRILL_APP.name
    app.write_text(DRILL_APP.read_text() + "# padding\n" * 15_000)
    with Served(
        tmp_path_factory.mktemp("served"),
        "--executors=2",
        app=app,
        TRIGA_LEASE="3",
        OTEL_EXPORTER_OTLP_ENDPOINT=f"http://127.0.0.1:{collector.server_port}",
        OTEL_BSP_SCHEDULE_DELAY="200",
    ) as served:
        yield served


@pytest.fixture
def served(shared_service):
    wait_until(shared_service.is_ready)
    return shared_service
