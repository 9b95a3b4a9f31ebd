"""A tool's arguments as an HTTP request. No value can leave the place that the document gives it."""

import glob
import json
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from email.message import Message
from fnmatch import fnmatchcase
from typing import Any, NamedTuple
from urllib.parse import quote, unquote

from pydantic import BaseModel

from ..arguments.binding import refusal
from ..files import File
from ..remote.credentials import HEADER_VALUE
from ..remote.source import MAX_RESPONSE

FORM = "application/x-www-form-urlencoded"
MULTIPART = "multipart/form-data"
TEMPLATE = re.compile(r"\{([^{}/]+)\}")
_JOINTS = {"spaceDelimited": " ", "pipeDelimited": "|", "tabDelimited": "\t"}
_OF_QUERY = ("form", *_JOINTS, "deepObject")
STYLES = {
    "path": ("simple", "label", "matrix"),
    "query": _OF_QUERY,
    "field": _OF_QUERY,
    "header": ("simple",),
    "cookie": ("form",),
}
"""For each place, with the default first."""

Pairs = list[tuple[str, Any]]


class Slot(BaseModel):
    """Where one argument goes: a place of `STYLES`, in which a field is one of the body, or "body"."""

    place: str
    name: str
    style: str = "form"
    explode: bool = True
    as_json: bool = False
    objects_as_json: bool = True
    has_slashes: bool = False
    """It may span several segments of the path."""
    media_type: str = ""
    """Of a part of a multipart body."""


class Route(BaseModel):
    method: str
    path: str
    server: str
    slots: dict[str, Slot] = {}
    media_type: str = ""
    needs_body: bool = False
    accept: str = ""
    query: list[tuple[str, str | None]] = []
    """What the path itself has after its `?`."""
    rivals: list[str] = []
    """The paths of other operations, which an argument could make of this one."""
    fields: dict[str, Slot] = {}
    """How the fields of a form are sent, where the whole form is one argument."""


class Part(NamedTuple):
    content: str | File
    media_type: str | None


@dataclass
class Request:
    path: str = ""
    query: Pairs = field(default_factory=list)
    headers: dict[str, str] = field(default_factory=dict)
    cookies: list[str] = field(default_factory=list)
    media_type: str = ""
    body: bytes | File | None = None
    parts: list[tuple[str, Part]] = field(default_factory=list)
    """Of a multipart body."""


def is_json(media_type: str) -> bool:
    return bool(re.search(r"[/+-]json(-[\d.]+)?$", essence(media_type)))


def takes_json(media_type: str) -> bool:
    """JSON is YAML too."""
    return is_json(media_type) or essence(media_type).endswith("yaml")


def essence(media_type: str) -> str:
    """A media type without its parameters."""
    return media_type.partition(";")[0].strip().lower()


def encoded(pairs: Pairs) -> str:
    return "&".join(
        _escaped(name) + ("" if value is None else f"={_escaped(value)}") for name, value in pairs
    )


def build(route: Route, arguments: dict[str, Any]) -> Request:
    """Raises `ToolError` for an argument that cannot be sent."""
    try:
        json.dumps(arguments, ensure_ascii=False, allow_nan=False, default=_check_file).encode()
    except ValueError:
        raise refusal(["They hold NaN, an infinity or half a surrogate pair"]) from None
    request, segments = Request(query=list(route.query)), {}
    if route.accept:
        request.headers["Accept"] = route.accept
    for name, slot in route.slots.items():
        value = arguments.get(name)
        if slot.place == "path":
            segments[slot.name] = _segment(name, slot, value)
        elif value is None:
            continue
        elif slot.place == "query":
            request.query += _own_pairs(name, slot, value, route)
        elif slot.place == "cookie":
            request.cookies += [encoded([pair]) for pair in _own_pairs(name, slot, value, route)]
        elif slot.place == "header":
            if not HEADER_VALUE.fullmatch(text := ",".join(_items(slot, value))):
                raise refusal([f"{name}: It goes in a header, so it must be one line of ASCII"])
            request.headers[slot.name] = text.strip()
    request.path = "/".join(_filled(part, segments) for part in route.path.split("/"))
    for rival in (rival for rival in route.rivals if _is_path_of(rival, unquote(request.path))):
        raise refusal([f"They would make the path that of another operation, {rival:.200}"])
    _add_body(request, route, arguments)
    return request


def _check_file(file: File) -> None:
    if file.size > MAX_RESPONSE:
        raise refusal([f"{file.name} is over 16 MiB"])


def _add_body(request: Request, route: Route, arguments: dict[str, Any]) -> None:
    given = {n: slot for n, slot in route.slots.items() if slot.place in ("field", "body") and n in arguments}
    if not given and not route.needs_body:
        return
    whole = next((arguments[name] for name, slot in given.items() if slot.place == "body"), ...)
    request.media_type = route.media_type
    kind = essence(route.media_type)
    if kind in (FORM, MULTIPART) and not isinstance(whole, str):
        if whole is ...:
            sent = [(slot, _own_pairs(name, slot, arguments[name], route)) for name, slot in given.items()]
        else:
            slots = [route.fields.get(key) or Slot(place="field", name=key) for key in whole or ()]
            sent = [(slot, list(_pairs(slot, whole[slot.name]))) for slot in slots]
        if kind == FORM:
            request.body = encoded([pair for _, pairs in sent for pair in pairs]).encode()
        else:
            request.parts = [
                (key, Part(item, s.media_type or None)) for s, pairs in sent for key, item in pairs
            ]
    elif isinstance(whole, File):
        request.body = whole
    elif takes_json(kind) and (is_json(kind) or not isinstance(whole, str)):
        fields = {slot.name: arguments[name] for name, slot in given.items()}
        is_utf8 = _charset(route.media_type) == "utf-8"
        text = json.dumps(fields if whole is ... else whole, ensure_ascii=not is_utf8)
        request.body = _in_charset(text, route.media_type)
    else:
        request.body = _in_charset(str(whole), route.media_type)


def _charset(media_type: str) -> str:
    header = Message()
    header["Content-Type"] = media_type
    return header.get_content_charset("utf-8")


def _in_charset(text: str, media_type: str) -> bytes:
    try:
        return text.encode(_charset(media_type))
    except LookupError:
        return text.encode()
    except UnicodeError:
        raise refusal([f"The body is sent as {media_type}, which lacks some of its characters"]) from None


def _segment(name: str, slot: Slot, value: Any) -> str:
    """Many servers decode a path before they route it, so an escaped slash is as good as a slash."""
    if slot.has_slashes and isinstance(value, str) and "/" in value:
        single = slot.model_copy(update={"has_slashes": False})
        return "/".join(_segment(name, single, each) for each in value.removeprefix("/").split("/"))
    items = _items(slot, value)
    if value is None or not any(items) or re.search(r"[/\\\x00-\x1f\x7f]", "".join(items)):
        fault = "It is one segment of a path, so it cannot be empty or hold a slash or a control character"
        raise refusal([f"{name}: {fault}"])
    items = _items(slot, value, _escaped)
    if slot.style == "label":
        return "." + ("." if slot.explode else ",").join(items)
    if slot.style == "matrix":
        lead = "" if slot.explode and isinstance(value, dict) else f"{_escaped(slot.name)}="
        return "".join(f";{lead}{item}" for item in (items if slot.explode else [",".join(items)]))
    return ",".join(items)


def _filled(template: str, segments: dict[str, str]) -> str:
    pieces = TEMPLATE.split(template)
    text = "".join(
        segments[piece] if index % 2 else quote(piece, safe="%:@!$&'()*+,;=")
        for index, piece in enumerate(pieces)
    )
    # Some servers drop what follows a semicolon, and then find a dot segment.
    if re.search(r"(^|/)\.\.?($|/|;|%3B)", text):
        raise refusal([f"{template:.100}: A segment of a path cannot be '.' or '..'"])
    return text


def _is_path_of(template: str, path: str) -> bool:
    patterns = [TEMPLATE.sub("*", glob.escape(each)) for each in template.split("/")]
    segments = path.split("/")
    return len(patterns) == len(segments) and all(map(fnmatchcase, segments, patterns))


def _items(slot: Slot, value: Any, escape: Any = str) -> list[str]:
    if slot.as_json:
        return [escape(json.dumps(value, separators=(",", ":")))]
    if isinstance(value, dict):
        joint = "=" if slot.explode else ","
        return [f"{escape(key)}{joint}{escape(_text(item))}" for key, item in value.items()]
    return [escape(_text(item)) for item in (value if isinstance(value, list) else [value])]


def _own_pairs(name: str, slot: Slot, value: Any, route: Route) -> Pairs:
    """The keys of an exploded object become parameters, and must not pass for others, which have rules."""
    pairs = list(_pairs(slot, value))
    others = {other.name for other in route.slots.values() if other.place == slot.place} - {slot.name}
    others |= {key for key, _ in route.query if slot.place == "query"} - {slot.name}
    if taken := others.intersection(key for key, _ in pairs):
        raise refusal([f"{name}: {min(taken)!r} is a parameter of its own"])
    return pairs


def _pairs(slot: Slot, value: Any) -> Iterator[tuple[str, Any]]:
    if value is None:
        return
    if slot.style == "deepObject":
        yield from _bracketed(slot.name, value)
    elif slot.as_json or not slot.explode:
        yield slot.name, _JOINTS.get(slot.style, ",").join(_items(slot, value))
    elif isinstance(value, dict) and not slot.objects_as_json:
        yield from ((key, _text(item)) for key, item in value.items())
    else:
        for item in value if isinstance(value, list) else [value]:
            yield slot.name, item if isinstance(item, File) else _text(item)


def _bracketed(name: str, value: Any) -> Iterator[tuple[str, str]]:
    if isinstance(value, dict | list):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _bracketed(f"{name}[{key}]", item)
    else:
        yield name, _text(value)


def _text(value: Any) -> str:
    if value is None or isinstance(value, str):
        return value or ""
    return json.dumps(value, ensure_ascii=False, separators=(",", ":"))


def _escaped(text: str) -> str:
    return quote(text, safe="")
