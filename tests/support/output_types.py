"""An output type that converts its input, so that validating it twice gives a wrong value."""

from pathlib import Path

from pydantic import BaseModel, Field, field_validator


class Rate(BaseModel):
    share: float = Field(alias="percent")
    path: Path = Path("a")

    @field_validator("share")
    @classmethod
    def from_percent(cls, percent):
        return percent / 100
