"""Ways to have a library raise a real error, and to ask what that says of a write."""

import socket
import socketserver
import threading
from contextlib import ExitStack, contextmanager, suppress

import pytest
import sqlalchemy

PATIENT, HASTY = 10, 0.05


def raised(function, *args, **kwargs):
    with pytest.raises(Exception) as caught:
        function(*args, **kwargs)
    return caught.value


@contextmanager
def serving(handle):
    class Handler(socketserver.StreamRequestHandler):
        def handle(self):
            with suppress(OSError):
                handle(self)

    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Handler) as server:
        server.daemon_threads = True
        threading.Thread(target=server.serve_forever, args=[0.005], daemon=True).start()
        yield server.server_address[1]
        server.shutdown()


@contextmanager
def never_accepting():
    """A port whose backlog is full, so that connecting times out."""
    with ExitStack() as stack:
        address = stack.enter_context(socket.create_server(("127.0.0.1", 0), backlog=0)).getsockname()
        for _ in range(3):
            filler = stack.enter_context(socket.socket())
            filler.setblocking(False)
            filler.connect_ex(address)
        yield address[1]


def through_sqlalchemy(url, *statements):
    with sqlalchemy.create_engine(url, poolclass=sqlalchemy.NullPool).begin() as connection:
        for statement in statements:
            connection.exec_driver_sql(statement)


REJECTED = ["insert into nowhere values (1)", "insrt", "insert into paid values (1), (1)"]
TABLE = "create temporary table paid (id int primary key)"
