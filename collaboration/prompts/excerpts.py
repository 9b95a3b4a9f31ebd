"""Cuts long texts for a prompt. Each cut says so, and the model can read the whole with `read_result`."""

import json
from typing import Any

_LINE_BREAKS = {code: f"\\u{code:04x}" for code in (0x85, 0x2028, 0x2029)}  # those that JSON leaves bare


class Excerpts:
    def __init__(self) -> None:
        self.whole: dict[str, str] = {}
        """The full text of everything that was cut, by its name for `read_result`."""

    def show(self, name: str, text: str, limit: int) -> str:
        """Returns the text, or as much of it as fits in `limit` bytes."""
        start = text[:limit].encode(errors="replace")[:limit].decode(errors="ignore")
        if len(start) == len(text):
            return text
        self.whole[name] = text
        how = f'call read_result with result="{name}"'
        return f"{start}… [Cut at {len(start):,} of {len(text):,} characters. For the rest, {how}.]"


def size_of(text: str) -> int:
    """Returns a text's length in bytes, which predicts its tokens better than its characters do."""
    return len(text.encode(errors="replace"))


def quote(value: Any) -> str:
    """Returns JSON on one line, so that what a model or a tool wrote cannot pose as a line of a record."""
    return json.dumps(value, ensure_ascii=False).translate(_LINE_BREAKS)
