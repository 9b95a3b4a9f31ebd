"""The protocol between a client and a host: JSON lines over a Unix socket, one request per connection.

The client sends a `GenerateRequest`, and disconnects to cancel it. The host answers with `Step` messages.
"""

import os
from contextvars import ContextVar
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from ....errors import Unavailable
from ....utils.processes import STACK_VARIABLE
from ...schema.messages import Tokens

MAX_LINE_BYTES = 64 * 2**20

scratch: ContextVar[Path] = ContextVar("scratch")
"""The stack's private folder, for inline workers, whose process lacks the `TRIGA_STACK` variable."""


class GenerateRequest(BaseModel):
    turns: list[dict[str, str]] = []
    """A request with no turns is a health probe."""
    output_schema: dict[str, Any] | None = None
    max_tokens: int | None = None
    temperature: float | None = None
    window: int = 0


class Step(BaseModel):
    """A piece of a reply. The last step has `tokens` or `error`, and an empty one is a keep-alive."""

    text: str = ""
    tokens: Tokens | None = None
    cut_short: bool = False
    error: tuple[str, str] | None = None
    """The code of a `ModelError`, and its message after the model's name."""


def encode_line(message: GenerateRequest | Step) -> bytes:
    return message.model_dump_json(exclude_defaults=True).encode() + b"\n"


def socket_folder(key: str) -> Path:
    """Returns the folder of a model's sockets: one per host, since a replacement may start early."""
    folder = scratch.get(None) or os.environ.get(STACK_VARIABLE)
    if not folder:
        raise Unavailable("A local model answers only within a running app, which hosts it.")
    return Path(folder) / f"model-{key}"
