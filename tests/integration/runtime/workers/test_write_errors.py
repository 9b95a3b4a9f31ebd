"""Whether a write to Redis or PostgreSQL that raised may have happened. Each error is a real one."""

import socket
import threading

import psycopg
import pytest
import redis
from redis.backoff import NoBackoff
from redis.retry import Retry
from support.postgres import postgres_available, temporary_postgres
from support.redis_server import free_port
from support.write_errors import (
    HASTY,
    PATIENT,
    REJECTED,
    TABLE,
    never_accepting,
    raised,
    serving,
    through_sqlalchemy,
)

from triga.runtime.workers.write_errors import effect_of


def test_redis():
    def client(port, timeout=PATIENT):
        retry = Retry(NoBackoff(), 1)
        return redis.Redis("127.0.0.1", port, protocol=2, retry=retry, socket_connect_timeout=timeout)

    def answer(lines, write, reply):
        for line in lines:
            if line.startswith(b"INCR"):
                if reply is None:
                    return
                write(reply)
            elif line.startswith(b"CLIENT"):
                write(b"+OK\r\n")

    with serving(lambda peer: answer(peer.rfile, peer.wfile.write, b"-WRONGTYPE no number\r\n")) as port:
        assert effect_of(raised(client(port).incr, "a")) == "none"
        assert effect_of(raised(client(port).pipeline(False).incr("a").incr("b").execute)) == "possible"
    with serving(lambda peer: answer(peer.rfile, peer.wfile.write, None)) as port:
        assert effect_of(raised(client(port).incr, "a")) == "unknown"
    assert effect_of(raised(client(free_port()).incr, "a")) == "none"
    with never_accepting() as port:
        assert effect_of(raised(client(port, HASTY).incr, "a")) == "none"

    def die_at_the_command(listener):
        with listener:
            peer = listener.accept()[0]
        with peer, peer.makefile("rb") as lines:
            answer(lines, peer.sendall, None)

    listener = socket.create_server(("127.0.0.1", 0))
    port = listener.getsockname()[1]
    threading.Thread(target=die_at_the_command, args=[listener], daemon=True).start()
    error = raised(client(port).incr, "a")
    assert effect_of(error) == "unknown", "though the last error is that of a refused reconnection"


@pytest.mark.skipif(not postgres_available(), reason="needs PostgreSQL")
def test_postgres():
    def directly(url, *statements):
        with psycopg.connect(url, autocommit=True) as connection:
            for statement in statements:
                cursor = connection.execute(statement)
            cursor.fetchone()

    def wrapped(url, *statements):
        through_sqlalchemy(url.replace("postgresql", "postgresql+psycopg"), *statements)

    def hang_up_at_the_query(peer):
        peer.connection.recv(1000)
        peer.wfile.write(b"R\0\0\0\x08\0\0\0\0Z\0\0\0\x05I")  # authenticated, and ready
        peer.connection.recv(1000)

    with temporary_postgres() as url:
        for run in (directly, wrapped):
            for statement in REJECTED:
                assert effect_of(raised(run, url, TABLE, statement)) == "none"
            assert effect_of(raised(run, url, "select pg_terminate_backend(pg_backend_pid())")) == "unknown"
            assert effect_of(raised(run, f"postgresql://127.0.0.1:{free_port()}/x")) == "none"
        assert effect_of(raised(directly, url, TABLE, "insert into paid values (1)")) == "possible"
    with serving(hang_up_at_the_query) as port:
        url = f"postgresql://127.0.0.1:{port}/x?sslmode=disable&gssencmode=disable"
        error = raised(directly, url, "commit")
        assert "closed the connection" in str(error) and effect_of(error) == "unknown"
