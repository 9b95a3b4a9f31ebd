"""Parses and repairs the JSON-RPC messages of an MCP server, so that the SDK can read them.

The SDK drops a whole message for one flaw, such as half a surrogate pair, and its call then never returns.
"""

import json
import re
from collections.abc import Callable
from typing import Any

from mcp_types import INTERNAL_ERROR, PARSE_ERROR

from ..results import to_text
from ..results.reading import replace_surrogates

Message = dict[str, Any]

_MAX_DEPTH = 150  # the SDK's parser stops at 200
_MAX_DIGITS = 4000  # and Python's at 4,300
_MAX_TRIES = 100
_ENVELOPE = {"jsonrpc", "id", "result", "error"}
_START = re.compile(r'\{\s*"(?:jsonrpc|id|result|error)"\s*:')
_VERSION = r'"jsonrpc"\s*:\s*"2.0"\s*,\s*'
_RESPONSE_START = re.compile(
    rf'\{{\s*(?:{_VERSION})?(?:"id"\s*:\s*"?(\d{{1,18}})"?\s*,\s*)?(?:{_VERSION})?"(?:result|error)"\s*:'
)
_DECODER = json.JSONDecoder(
    strict=False, parse_int=lambda digits: int(digits) if len(digits) <= _MAX_DIGITS else digits
)


def parse_messages(text: str) -> list[Message] | None:
    """Returns the messages that the text consists of, or None if it is not JSON."""
    try:
        value = _DECODER.decode(text)
    except (ValueError, RecursionError):
        return None
    return [each for each in (value if isinstance(value, list) else [value]) if _is_message(each)]


def find_responses(text: str) -> tuple[list[Message], str]:
    """Returns the complete responses in a text that holds other output too, and the rest of the text."""
    responses, rest = [], []
    position = taken = tries = 0
    while start := _START.search(text, position):
        if tries == _MAX_TRIES:
            break
        try:
            value, position = _DECODER.raw_decode(text, start.start())
        except (ValueError, RecursionError):
            position, tries = start.end(), tries + 1
            continue
        if "jsonrpc" in value and is_response(value):
            responses.append(value)
            rest.append(text[taken : start.start()])
            taken = position
    return responses, "\n".join([*rest, text[taken:]])


def partial_ids(text: str) -> list[int | None]:
    """Returns the ID of everything in the text that starts like a response, or None where it has none yet."""
    ids = []
    for found in _RESPONSE_START.finditer(text):
        starts_line = not found.start() or text[found.start() - 1] == "\n"
        if starts_line or (found[1] and "jsonrpc" in found[0]):
            ids.append(int(found[1]) if found[1] else None)
    return ids


def is_response(message: Message) -> bool:
    return "result" in message or "error" in message or "method" not in message


def id_of(response: Message) -> int | None:
    """Returns a response's ID as the integer that the SDK sent. Some servers echo 7 as "7" or 7.0."""
    found = re.fullmatch(r"(\d{1,18})(\.0)?", str(response.get("id")))
    return int(found[1]) if found else None


def parse_error(request_id: int | None) -> Message:
    return {"jsonrpc": "2.0", "id": request_id, "error": {"code": PARSE_ERROR, "message": "Unreadable"}}


def sanitize(message: Message, hide: Callable[[Any], Any]) -> Message | None:
    """Returns a message in a form that the SDK accepts, or None if it should be dropped.

    The SDK copies errors and notifications into spans and logs, so `hide` redacts secrets from those.
    """
    message = _storable(message, 0)
    if not is_response(message):
        method, params = message["method"], message.get("params")
        params = params if isinstance(params, dict) else {}
        request = {"jsonrpc": "2.0", "method": str(method), "params": params}
        if type(message.get("id")) in (int, str):
            return request | {"id": message["id"], "params": hide(params)}
        return _progress(request, hide) if method == "notifications/progress" else None
    envelope = {"jsonrpc": "2.0", "id": id_of(message)}
    if error := message.get("error"):
        fields = error if isinstance(error, dict) else {}
        code = fields["code"] if type(fields.get("code")) is int else INTERNAL_ERROR
        text = to_text(hide(fields.get("message", error)))
        return envelope | {"error": {"code": code, "message": text, "data": hide(fields.get("data"))}}
    if "result" not in message or envelope["id"] is None:
        return parse_error(id_of(message))
    result = message["result"]
    return envelope | {"result": result if isinstance(result, dict) else {"content": result}}


def _is_message(value: Any) -> bool:
    """Distinguishes a JSON-RPC message from a log line, which a server may also write as JSON."""
    if not isinstance(value, dict):
        return False
    return "jsonrpc" in value or ("id" in value and len(value) > 1 and value.keys() <= _ENVELOPE)


def _progress(notification: Message, hide: Callable[[Any], Any]) -> Message | None:
    params = notification["params"]
    token, done, total = (params.get(key) for key in ("progressToken", "progress", "total"))
    if type(token) not in (int, str) or type(done) not in (int, float):
        return None
    fields = {"progressToken": token, "progress": done, "message": to_text(hide(params.get("message") or ""))}
    if type(total) in (int, float):
        fields["total"] = total
    return notification | {"params": fields}


def _storable(value: Any, depth: int) -> Any:
    """Replaces half a surrogate pair with U+FFFD, and anything nested too deep with its JSON text."""
    if isinstance(value, str):
        return value if value.isascii() else replace_surrogates(value)
    if not isinstance(value, dict | list):
        return value
    if depth > _MAX_DEPTH:
        return json.dumps(value)
    if isinstance(value, list):
        return [_storable(item, depth + 1) for item in value]
    return {_storable(key, depth): _storable(item, depth + 1) for key, item in value.items()}
