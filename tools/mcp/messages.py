"""What an MCP server wrote, as messages that the SDK can read.

The SDK refuses a whole message for one flaw, such as half a surrogate pair, and then its call has no answer.
"""

import json
import re
from collections.abc import Callable
from typing import Any

from mcp_types import INTERNAL_ERROR, PARSE_ERROR

from ..results import to_text

Message = dict[str, Any]

_MAX_DEPTH = 150  # the SDK's parser stops at 200
_MAX_DIGITS = 4000  # and Python's at 4,300
_MOST_TRIES = 100
_ENVELOPE = {"jsonrpc", "id", "result", "error"}
_START = re.compile(r'\{\s*"(?:jsonrpc|id|result|error)"\s*:')
_VERSION = r'"jsonrpc"\s*:\s*"2.0"\s*,\s*'
_ANSWER_START = re.compile(
    rf'\{{\s*(?:{_VERSION})?(?:"id"\s*:\s*"?(\d{{1,18}})"?\s*,\s*)?(?:{_VERSION})?"(?:result|error)"\s*:'
)
_DECODER = json.JSONDecoder(
    strict=False, parse_int=lambda digits: int(digits) if len(digits) <= _MAX_DIGITS else digits
)


def messages_of(text: str) -> list[Message] | None:
    """The messages that the text consists of, or None if it is no JSON."""
    try:
        value = _DECODER.decode(text)
    except (ValueError, RecursionError):
        return None
    return [each for each in (value if isinstance(value, list) else [value]) if _is_message(each)]


def answers_among(text: str) -> tuple[list[Message], str]:
    """The whole answers in a text that holds other things too, and the text without them."""
    answers, rest = [], []
    position = taken = tries = 0
    while tries < _MOST_TRIES and (start := _START.search(text, position)):
        try:
            value, position = _DECODER.raw_decode(text, start.start())
        except (ValueError, RecursionError):
            position, tries = start.end(), tries + 1
            continue
        if "jsonrpc" in value and is_answer(value):
            answers.append(value)
            rest.append(text[taken : start.start()])
            taken = position
    return answers, "\n".join([*rest, text[taken:]])


def answers_begun(text: str) -> list[int | None]:
    """For each place that starts as an answer does, its ID if that comes first."""
    begun = []
    for found in _ANSWER_START.finditer(text):
        starts_line = not found.start() or text[found.start() - 1] == "\n"
        if starts_line or (found[1] and "jsonrpc" in found[0]):
            begun.append(int(found[1]) if found[1] else None)
    return begun


def is_answer(message: Message) -> bool:
    return "result" in message or "error" in message or "method" not in message


def id_of(answer: Message) -> int | None:
    """The SDK numbers its requests, and some servers repeat 7 as "7" or 7.0."""
    found = re.fullmatch(r"(\d{1,18})(\.0)?", str(answer.get("id")))
    return int(found[1]) if found else None


def unreadable(call: int | None) -> Message:
    return {"jsonrpc": "2.0", "id": call, "error": {"code": PARSE_ERROR, "message": "Unreadable"}}


def mended(message: Message, hide: Callable[[Any], Any]) -> Message | None:
    """None stands for one that is of no use.

    The SDK copies errors and notifications into spans and logs, so `hide` takes the secrets out of those.
    """
    message = _storable(message, 0)
    if not is_answer(message):
        method, params = message["method"], message.get("params")
        asked = {
            "jsonrpc": "2.0",
            "method": str(method),
            "params": params if isinstance(params, dict) else {},
        }
        if type(message.get("id")) in (int, str):
            return asked | {"id": message["id"], "params": hide(asked["params"])}
        return _progress(asked, hide) if method == "notifications/progress" else None
    envelope = {"jsonrpc": "2.0", "id": id_of(message)}
    if error := message.get("error"):
        facts = error if isinstance(error, dict) else {}
        code = facts["code"] if type(facts.get("code")) is int else INTERNAL_ERROR
        said = to_text(hide(facts.get("message", error)))
        return envelope | {"error": {"code": code, "message": said, "data": hide(facts.get("data"))}}
    if "result" not in message or envelope["id"] is None:
        return unreadable(id_of(message))
    result = message["result"]
    return envelope | {"result": result if isinstance(result, dict) else {"content": result}}


def _is_message(value: Any) -> bool:
    """A server may also log in JSON."""
    if not isinstance(value, dict):
        return False
    return "jsonrpc" in value or ("id" in value and len(value) > 1 and value.keys() <= _ENVELOPE)


def _progress(notice: Message, hide: Callable[[Any], Any]) -> Message | None:
    params = notice["params"]
    token, done, total = (params.get(key) for key in ("progressToken", "progress", "total"))
    if type(token) not in (int, str) or type(done) not in (int, float):
        return None
    facts = {"progressToken": token, "progress": done, "message": to_text(hide(params.get("message") or ""))}
    return notice | {"params": facts | ({"total": total} if type(total) in (int, float) else {})}


def _storable(value: Any, depth: int) -> Any:
    """Half a surrogate pair becomes U+FFFD, and what nests too deep becomes its JSON text."""
    if isinstance(value, str):
        return (
            value if value.isascii() else value.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
        )
    if not isinstance(value, dict | list):
        return value
    if depth > _MAX_DEPTH:
        return json.dumps(value)
    if isinstance(value, list):
        return [_storable(item, depth + 1) for item in value]
    return {_storable(key, depth): _storable(item, depth + 1) for key, item in value.items()}
