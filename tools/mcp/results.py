"""All that an MCP tool answered, as a tool's result, with nothing said twice."""

import base64
import contextlib
import json
import mimetypes
import re
from collections.abc import Awaitable, Callable
from typing import Any
from urllib.parse import unquote

from ..files import File
from ..remote.source import Reported
from ..results import to_json_value, to_text

Save = Callable[[str, bytes], Awaitable[File]]

_FOR_THE_CLIENT = ("_meta", "annotations")
_KNOWN = ("content", "structuredContent", "isError", "resultType", "_meta")


async def result_of(tool: str, answer: dict[str, Any], save: Save) -> Any:
    """One part as it is, or a list of them: the structured content, then the content in its order."""
    content, data = answer.get("content"), answer.get("structuredContent")
    blocks = content if isinstance(content, list) else [] if content is None else [content]
    files: dict[str, File] = {}
    parts = [await _part(tool, block, save, files) for block in blocks]
    if data is not None and not (parts and _only_repeats(data, blocks)):
        said = _said_by(data)
        whole = "\n".join(part for part in parts if isinstance(part, str))
        parts = [p for p in parts if not isinstance(p, str) or not (_is_in(whole, said) or _is_in(p, said))]
        # The SDKs wrap a value that is no object in this way.
        data = data["result"] if isinstance(data, dict) and data.keys() == {"result"} else data
        parts = [_with_files(data, files) if files else data, *_joined(parts)]
    else:
        parts = _joined(parts)
    if others := {key: value for key, value in answer.items() if key not in _KNOWN and value is not None}:
        parts.append(others)
    if answer.get("isError") in (True, "true"):
        raise Reported("\n".join(to_text(to_json_value(part)) for part in parts) or f"{tool} failed.")
    return parts[0] if len(parts) == 1 else parts or None


async def _part(tool: str, block: Any, save: Save, files: dict[str, File]) -> Any:
    """A link is passed on, and never followed. So is a block of an unknown type."""
    if not isinstance(block, dict):
        return block
    kind, block = block.get("type"), _without_notes(block)
    if block.keys() - {"type"} == {"text"} and kind in ("text", None):
        return block["text"]
    is_resource = kind == "resource" and isinstance(block.get("resource"), dict)
    held = _without_notes(block["resource"]) if is_resource else block
    key = "blob" if is_resource else "data" if kind in ("image", "audio") else None
    if not isinstance(encoded := held.get(key), str) or (content := _decoded(encoded)) is None:
        return held
    file = files[encoded] = await save(_file_name(tool, held), content)
    rest = {name: value for name, value in held.items() if name not in (key, "type", "mimeType")}
    return file.describe() | {name: value for name, value in rest.items() if name not in file.describe()}


def _without_notes(block: dict[str, Any]) -> dict[Any, Any]:
    return {key: value for key, value in block.items() if key not in _FOR_THE_CLIENT and value is not None}


def _decoded(encoded: str) -> bytes | None:
    """Servers also send data URLs, the alphabet for URLs, line breaks, and no padding."""
    bare = re.sub(r"^data:[^,]*;base64,|\s+", "", encoded).rstrip("=")
    try:
        return base64.b64decode(bare + "=" * (-len(bare) % 4), altchars="-_", validate=True)
    except ValueError:
        return None


def _file_name(tool: str, held: dict[str, Any]) -> str:
    name = unquote(str(held.get("uri", ""))).rpartition("/")[2] or tool
    media_type = str(held.get("mimeType", "")).partition(";")[0].strip().lower()
    if not any(mimetypes.guess_type(name)) and media_type:
        name += mimetypes.guess_extension(media_type) or f".{media_type.rpartition('/')[2]}"
    return name


def _joined(parts: list[Any]) -> list[Any]:
    runs: list[list[Any]] = []
    for part in parts:
        if runs and isinstance(part, str) and isinstance(runs[-1][0], str):
            runs[-1].append(part)
        else:
            runs.append([part])
    return ["\n".join(run) if len(run) > 1 else run[0] for run in runs]


def _only_repeats(data: Any, blocks: list[Any]) -> bool:
    return data in ({}, blocks) or (isinstance(data, dict) and list(data.values()) == [blocks])


def _said_by(data: Any) -> set[str]:
    """A text may repeat the whole, one of its fields, or one item of a list in it."""
    values = [data, *(data.values() if isinstance(data, dict) else ())]
    items = [item for value in values if isinstance(value, list) for item in value]
    return {_canonical(each) for each in (*values, *items)}


def _is_in(text: str, said: set[str]) -> bool:
    if not text.strip() or _canonical(text) in said:
        return True
    with contextlib.suppress(ValueError, RecursionError):
        return _canonical(json.loads(text)) in said
    return False


def _canonical(value: Any) -> str:
    """The same for 2 and 2.0, and for any order of keys."""
    plain = json.loads(json.dumps(value), parse_float=lambda t: int(n) if (n := float(t)).is_integer() else n)
    return json.dumps(plain, sort_keys=True)


def _with_files(data: Any, files: dict[str, File]) -> Any:
    """Where it repeats an attachment's base64, the file's ID stands in."""
    if isinstance(data, dict):
        return {key: _with_files(value, files) for key, value in data.items()}
    if isinstance(data, list):
        return [_with_files(item, files) for item in data]
    return files[data].id if isinstance(data, str) and data and data in files else data
