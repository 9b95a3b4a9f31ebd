"""What an API's translator gives the HTTP client. A translator does no I/O and keeps no clock."""

import re
from collections.abc import Mapping
from enum import Enum, auto
from typing import Any, Protocol

from ...schema.messages import Reply, Request


class Stage(Enum):
    WRITING = auto()
    FINISHED = auto()
    """The reply is whole, though its token counts may still follow."""
    CLOSED = auto()
    """The server has said that nothing follows."""


class ReportedError(Exception):
    """The server put an error where a reply should be, under HTTP status 200."""

    def __init__(self, payload: Any) -> None:
        self.payload = payload


class IncompleteReply(Exception):
    """The reply stopped with no sign that it was whole."""


class DeclinedReply(Exception):
    """The model or its content filter declined to answer."""


class ReplyReader(Protocol):
    """Reads one attempt. Besides the errors above, it raises `ValueError` for what it cannot read."""

    stage: Stage

    def read_event(self, event: str, data: str) -> str | None:
        """Takes one server-sent event. Returns the text that it adds, or None if it is a keep-alive."""

    def read_document(self, data: str) -> str:
        """Takes a reply that came in one piece, and returns its text."""
        ...

    def reply(self) -> Reply: ...


class Dialect(Protocol):
    @property
    def path(self) -> str: ...

    def headers(self, key: str) -> Mapping[str, str]: ...

    def body(self, request: Request) -> dict[str, Any]: ...

    def plainer(self, body: dict[str, Any], complaint: str) -> dict[str, Any] | None:
        """The body changed as the server's complaint asks, if it can be. No change is offered twice."""

    def reader(self, request: Request, body: dict[str, Any]) -> ReplyReader: ...


# Reasoning models take no temperature. A value out of range is the author's mistake, and stays an error.
NO_TEMPERATURE = re.compile(
    r"(unsupported|unknown) (parameter|value)\W+temperature"
    r"|temperature.{0,60}(not support|deprecated|removed|not permitted|only be set to 1)",
    re.IGNORECASE,
)


# Gemini names its filter, alone or after `content_filter: `, and gateways pass on each maker's own word.
_DECLINED = re.compile(
    r"content.?filter|refusal|safety|recitation|blocklist|prohibited|guardrail|moderation|model_armor|jailbreak"
    r"|^(spii|sensitive|language|error_toxic)$",
    re.IGNORECASE,
)
_GAVE_UP = re.compile(
    r"function_call_filter|malformed|unexpected_tool_call|too_many_tool_calls|^other$", re.IGNORECASE
)


def check_stop_reason(reason: str | None) -> None:
    """Raises if the reason says that a filter or a fault ended the reply, in whichever API it is given."""
    if reason and _DECLINED.search(reason):
        raise DeclinedReply(f"its content filter stopped the reply, with the reason {reason:.80}")
    if reason and _GAVE_UP.search(reason):
        raise IncompleteReply(f"the server gave up with the reason {reason:.80}")


def bearer(key: str) -> dict[str, str]:
    return {"authorization": f"Bearer {key}"} if key else {}


def without_refused(
    body: dict[str, Any], complaint: str, optional: Mapping[str, re.Pattern[str]]
) -> dict[str, Any] | None:
    """The body without the first of its `optional` fields whose pattern the complaint holds."""
    for field, mention in optional.items():
        if field in body and mention.search(complaint):
            return {key: value for key, value in body.items() if key != field}
    return None


def cache_counts(details: Any) -> dict[str, int]:
    """From the details of the input, as both of OpenAI's APIs give them."""
    details = details if isinstance(details, Mapping) else {}
    read, written = token_count(details, "cached_tokens"), token_count(details, "cache_write_tokens")
    return {"cache_read": read, "cache_written": written}


def token_count(usage: Mapping[str, Any], field: str) -> int:
    count = usage.get(field)
    return count if isinstance(count, int) and count > 0 else 0
