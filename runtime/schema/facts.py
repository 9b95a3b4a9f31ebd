"""The facts that long-term memory holds, and their vectors."""

import re
from dataclasses import dataclass
from datetime import datetime
from typing import Literal

from pydantic import BaseModel

FACT_ID = re.compile(r"mem_[0-9a-f]{20}")


class Fact(BaseModel):
    id: str
    """The ID, which is greater for a later fact."""
    text: str
    run_id: str
    """The run that first stored the fact."""
    untrusted: str | None = None
    """The taint of the task that stored the fact."""
    created_at: datetime


Outcome = Literal["added", "known", "deleted", "full"]
"""The result of adding a fact. `deleted` means an earlier attempt stored it, and it was deleted since."""


@dataclass(frozen=True)
class Vector:
    embedder: str
    """Only vectors of one embedder are compared, and they all have one size."""
    values: list[float]
    """The components, normalised to length 1 so that an inner product is a cosine."""
