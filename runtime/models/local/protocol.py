"""What a client and a host say to each other: lines of JSON over a Unix socket, one order a connection.

The client sends a `GenerateRequest`, or hangs up to cancel it. The host answers with `Step` messages.
"""

import os
from contextvars import ContextVar
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from ....errors import Unavailable
from ....utils.processes import MARK
from ...schema.messages import Tokens

LONGEST_LINE = 64 * 2**20

scratch: ContextVar[Path] = ContextVar("scratch")
"""The stack's private folder, for workers that run in their starter's process and so bear no mark."""


class GenerateRequest(BaseModel):
    turns: list[dict[str, str]] = []
    """With none, this is a probe."""
    output_schema: dict[str, Any] | None = None
    max_tokens: int | None = None
    temperature: float | None = None
    window: int = 0


class Step(BaseModel):
    """The last one has `tokens` or `error`. An empty one shows that work goes on."""

    text: str = ""
    tokens: Tokens | None = None
    cut_short: bool = False
    error: tuple[str, str] | None = None
    """The code of a `ModelError`, and its message after the model's name."""


def line_of(message: GenerateRequest | Step) -> bytes:
    return message.model_dump_json(exclude_defaults=True).encode() + b"\n"


def socket_folder(key: str) -> Path:
    """Each host of a model has a socket of its own here, since a successor may start before it has gone."""
    folder = scratch.get(None) or os.environ.get(MARK)
    if not folder:
        raise Unavailable("A local model answers only within a running app, which hosts it.")
    return Path(folder) / f"model-{key}"
