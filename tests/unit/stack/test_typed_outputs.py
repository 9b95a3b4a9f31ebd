"""Giving a stored output its type again."""

from pathlib import Path

from pydantic import BaseModel, Field, field_validator

from triga.runtime.output import Output


class Rate(BaseModel):
    share: float = Field(alias="percent")
    path: Path = Path("a")

    @field_validator("share")
    @classmethod
    def from_percent(cls, percent):
        return percent / 100


def test_a_dump_whose_reply_is_not_known_is_not_converted_again():
    stored = [{"share": 0.25, "path": "b"}]
    assert Output(list[Rate], "").restore(stored, [], None) == [Rate(percent=25, path="b")]
