"""Converts the result of `tools/call` into a tool's result, saving attachments and dropping repetition."""

import base64
import contextlib
import itertools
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

_METADATA = ("_meta", "annotations")
_KNOWN = ("content", "structuredContent", "isError", "resultType", "_meta")


async def result_of(tool: str, result: dict[str, Any], save: Save) -> Any:
    """Returns the structured content, then the content blocks in order. A single part is returned bare."""
    content, data = result.get("content"), result.get("structuredContent")
    blocks = content if isinstance(content, list) else [] if content is None else [content]
    files: dict[str, File] = {}
    parts = [await _convert_block(tool, block, save, files) for block in blocks]
    if data is not None and not (parts and _only_repeats(data, blocks)):
        fragments = _fragments_of(data)
        whole = "\n".join(part for part in parts if isinstance(part, str))
        parts = [
            p
            for p in parts
            if not isinstance(p, str) or not (_is_repeat(whole, fragments) or _is_repeat(p, fragments))
        ]
        # The MCP SDKs wrap a value that is not an object in this way.
        data = data["result"] if isinstance(data, dict) and data.keys() == {"result"} else data
        parts = [_with_files(data, files) if files else data, *_join_texts(parts)]
    else:
        parts = _join_texts(parts)
    if others := {key: value for key, value in result.items() if key not in _KNOWN and value is not None}:
        parts.append(others)
    if result.get("isError") in (True, "true"):
        raise Reported("\n".join(to_text(to_json_value(part)) for part in parts) or f"{tool} failed.")
    return parts[0] if len(parts) == 1 else parts or None


async def _convert_block(tool: str, block: Any, save: Save, files: dict[str, File]) -> Any:
    """Converts one content block. Links and unknown types are passed on, and a link is never followed."""
    if not isinstance(block, dict):
        return block
    kind, block = block.get("type"), _without_metadata(block)
    if block.keys() - {"type"} == {"text"} and kind in ("text", None):
        return block["text"]
    is_resource = kind == "resource" and isinstance(block.get("resource"), dict)
    payload = _without_metadata(block["resource"]) if is_resource else block
    key = "blob" if is_resource else "data" if kind in ("image", "audio") else None
    encoded: Any = payload.get(key)
    content = _decoded(encoded) if isinstance(encoded, str) else None
    if content is None:
        return payload
    file = files[encoded] = await save(_file_name(tool, payload), content)
    rest = {name: value for name, value in payload.items() if name not in (key, "type", "mimeType")}
    return file.describe() | {name: value for name, value in rest.items() if name not in file.describe()}


def _without_metadata(block: dict[str, Any]) -> dict[Any, Any]:
    return {key: value for key, value in block.items() if key not in _METADATA and value is not None}


def _decoded(encoded: str) -> bytes | None:
    """Decodes base64, also as a data URL, in the URL-safe alphabet, with line breaks or without padding."""
    bare = re.sub(r"^data:[^,]*;base64,|\s+", "", encoded).rstrip("=")
    try:
        return base64.b64decode(bare + "=" * (-len(bare) % 4), altchars="-_", validate=True)
    except ValueError:
        return None


def _file_name(tool: str, payload: dict[str, Any]) -> str:
    name = unquote(str(payload.get("uri", ""))).rpartition("/")[2] or tool
    media_type = str(payload.get("mimeType", "")).partition(";")[0].strip().lower()
    if not any(mimetypes.guess_type(name)) and media_type:
        name += mimetypes.guess_extension(media_type) or f".{media_type.rpartition('/')[2]}"
    return name


def _join_texts(parts: list[Any]) -> list[Any]:
    joined: list[Any] = []
    for is_text, group in itertools.groupby(parts, key=lambda part: isinstance(part, str)):
        run = list(group)
        joined += ["\n".join(run)] if is_text else run
    return joined


def _only_repeats(data: Any, blocks: list[Any]) -> bool:
    return data in ({}, blocks) or (isinstance(data, dict) and list(data.values()) == [blocks])


def _fragments_of(data: Any) -> set[str]:
    """Returns the parts of the structured content that a text may repeat: all, a field, or a list's item."""
    values = [data, *(data.values() if isinstance(data, dict) else ())]
    items = [item for value in values if isinstance(value, list) for item in value]
    return {_canonical(each) for each in (*values, *items)}


def _is_repeat(text: str, fragments: set[str]) -> bool:
    if not text.strip() or _canonical(text) in fragments:
        return True
    with contextlib.suppress(ValueError, RecursionError):
        return _canonical(json.loads(text)) in fragments
    return False


def _canonical(value: Any) -> str:
    """Returns JSON text that is the same for 2 and 2.0, and for any order of keys."""
    plain = json.loads(json.dumps(value), parse_float=_number)
    return json.dumps(plain, sort_keys=True)


def _number(text: str) -> float:
    number = float(text)
    return int(number) if number.is_integer() else number


def _with_files(data: Any, files: dict[str, File]) -> Any:
    """Replaces each copy of an attachment's base64 in the structured content with the file's ID."""
    if isinstance(data, dict):
        return {key: _with_files(value, files) for key, value in data.items()}
    if isinstance(data, list):
        return [_with_files(item, files) for item in data]
    return files[data].id if isinstance(data, str) and data and data in files else data
