"""One thing that long-term memory holds."""

import re
from dataclasses import dataclass
from datetime import datetime
from typing import Literal

from pydantic import BaseModel

FACT_ID = re.compile(r"mem_[0-9a-f]{20}")


class Fact(BaseModel):
    id: str
    """A later fact has a greater one."""
    text: str
    run_id: str
    """The run in which it was first told."""
    untrusted: str | None = None
    """The mark of the task that told it."""
    created_at: datetime


Outcome = Literal["added", "known", "deleted", "full"]
"""`deleted`: an earlier attempt at the same call stored it, and it has been deleted since."""


@dataclass(frozen=True)
class Vector:
    embedder: str
    """Only vectors of one embedder are compared, and they all have one size."""
    values: list[float]
    """Of length 1, so that an inner product is a cosine."""
