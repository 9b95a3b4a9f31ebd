"""Trace IDs and span IDs. A span's ID is derived from what it describes, so no process need pass it on."""

import hashlib
import re
import secrets

_TRACEPARENT = re.compile(r"00-(?!0{32})([0-9a-f]{32})-(?!0{16})([0-9a-f]{16})-[0-9a-f]{2}")


def read_traceparent(header: str | None) -> tuple[str, str] | None:
    """Returns a `traceparent` header's trace ID and span ID. A malformed one is ignored, per W3C."""
    found = _TRACEPARENT.fullmatch(header or "")
    return (found[1], found[2]) if found else None


def trace_id_for(traceparent: str | None) -> str:
    """Returns a new run's trace ID: the caller's, if it sent a valid `traceparent`, or a random one."""
    caller = read_traceparent(traceparent)
    return caller[0] if caller else secrets.token_hex(16)


def span_id(*names: str) -> int:
    return int.from_bytes(hashlib.sha256("/".join(names).encode()).digest()[:8])
