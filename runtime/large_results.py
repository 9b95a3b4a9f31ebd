"""Truncates tool results that are too large for the window. `read_result` pages or searches the rest."""

import json
import re
from dataclasses import replace
from typing import Any

from ..errors import ToolError
from .schema.messages import ToolResult, ToolSpec

READ_RESULT = ToolSpec(
    "read_result",
    "Read more of a text that was too long to show: a page of it, or the passages that hold a text.",
    {
        "type": "object",
        "properties": {
            "result": {"type": "string", "description": "The result's name, as given where it was cut off"},
            "offset": {"type": "integer", "description": "The character to start from"},
            "search": {"type": "string", "description": "Text to look for, in any letter case"},
        },
        "required": ["result"],
    },
)

_AROUND = 150  # characters shown before a search hit


def outline(result: ToolResult, limit: int, *, can_compute: bool = False) -> ToolResult:
    """Returns the result, or if it is over `limit` characters, its start and how to read the rest."""
    if len(result.text) <= limit:
        return result
    start = result.text[: limit // 4]
    note = (
        f"[This result has {len(result.text)} characters{_shape(result.text)}. The first {len(start)} are "
        f'shown. For more, call read_result with result="{result.call.id}", and an offset or a search.]'
    )
    if can_compute:
        note += "\n[To count, sum or filter all of it, use run_code, and call the tool in your program.]"
    return replace(result, text=f"{start}\n{note}")


def read(results: dict[str, str], arguments: dict[str, Any], limit: int) -> str:
    """Implements `read_result`. The text is always short enough to be shown whole. Raises `ToolError`."""
    name, search = str(arguments.get("result")), arguments.get("search")
    if name not in results:
        large = [id for id, text in results.items() if len(text) > limit or not id.isalnum()]
        names = ", ".join(large[-20:])
        raise ToolError(f"result: there is none named {name!r:.80}. The large ones: {names}.")
    given = str(arguments.get("offset") or 0).removesuffix(".0")
    if not re.fullmatch(r"[0-9]{1,12}", given):
        raise ToolError(f"offset: it must be a whole number from 0 up (got {given!r:.80}).")
    text, offset, room = results[name], int(given), limit * 3 // 4
    if search not in (None, ""):
        return _search(text, str(search), offset, room)
    end = min(offset + room, len(text))
    footer = f"[Next offset: {end}, of {len(text)}.]" if end < len(text) else "[The end.]"
    return f"{text[offset:end]}\n{footer}"


def _search(text: str, search: str, offset: int, room: int) -> str:
    lines: list[str] = []
    pattern, around = re.compile(re.escape(search), re.IGNORECASE), min(_AROUND, room // 4)
    while found := pattern.search(text, offset):
        start, end = max(0, found.start() - around), found.start() + 2 * around
        line = f"At {start}: {text[start:end]}"
        room -= len(line) + 1
        if room < 0 and lines:
            return "\n".join([*lines, f"[More from offset {found.start()}.]"])
        lines.append(line)
        offset = found.start() + around
    return "\n".join(lines) or "[It does not hold that text.]"


def _shape(text: str) -> str:
    try:
        value = json.loads(text)
    except (ValueError, RecursionError):
        return f" in {text.count(chr(10)) + 1} lines"
    if isinstance(value, list):
        return f": a JSON list of {len(value)} items" + (
            _describe_keys(value[0], ", the first with") if value else ""
        )
    return _describe_keys(value, ": a JSON object with")


def _describe_keys(value: Any, lead: str) -> str:
    return f"{lead} the keys {', '.join(value):.100}" if isinstance(value, dict) and value else ""
