"""What one process of a peer was told to be, and the parts that all peers share."""

# pyright: reportMissingImports=false

import json
import os
from dataclasses import dataclass
from typing import Any

import httpx2
from openai import DefaultAioHttpClient


@dataclass(frozen=True)
class Job:
    peer: str
    process: int
    tuned: bool
    model_url: str
    store: str
    calls: int
    ledger: str | None
    workload: str


JOB = Job(**json.loads(os.environ["PEER_JOB"]))
Result = tuple[str, list[str]]
"""A run's answer, and the results of its tools."""


def http_client() -> Any:
    """None leaves the choice to the peer."""
    # With no limit given, aiohttp would apply its own, of 100.
    limits = httpx2.Limits(max_connections=100_000, max_keepalive_connections=100_000)
    return DefaultAioHttpClient(limits=limits) if JOB.tuned else None


async def lookup(key: int) -> str:
    """Look up a key."""
    return f"value {key}"
