"""Classifies the error that a write raised: might the write have taken effect all the same?

Libraries share no base class for such errors, and none of them is imported here. So an error is known by
the names of its classes, by an HTTP or SQL status that it carries, and by where it was raised.
"""

import re
import traceback
from collections.abc import Iterator
from typing import Any, Literal

from ...errors import ToolError
from ...tools.remote.source import Reported, leaves_doubt

Effect = Literal["none", "unknown", "possible"]

_NOT_CONNECTED = re.compile(
    "ConnectionRefusedError|gaierror|SSLCertVerificationError|ConnectError|ConnectTimeout(Error)?|PoolTimeout"
    "|ConnectionTimeout(Error)?|ClientConnectorError|EndpointConnectionError"
)
_REFUSED = re.compile(
    "SMTP(RecipientsRefused|SenderRefused|AuthenticationError|HeloError|ConnectError|NotSupportedError)"
    "|IntegrityError|InvalidURL|UnsupportedProtocol|MissingSchema|ParamValidationError|NoCredentialsError"
)
_ANSWER_LOST = re.compile(
    ".*(Timeout|TimedOut|DeadlineExceeded|Disconnected|IncompleteRead|ConnectionClosed|ConnectionLost).*"
    "|Connection(Reset|Aborted)Error|BrokenPipeError|CancelledError|SSLEOFError|(Remote)?ProtocolError"
    "|ReadError|WriteError|ClientPayloadError|BadStatusLine|HttpProcessingError"
)
# These are raised both for a connection that was never made and for one that broke.
_CONNECTION_FAILED = re.compile(".*ConnectionError|NetworkError|OperationalError|InterfaceError")
_UNREADABLE = re.compile(".*(DecodeError|DecodingError)|ContentTypeError|ResponseParserError|ParseError")
# PostgreSQL's client gives no SQLSTATE for a failure to connect.
_POSTGRES_NOT_CONNECTED = re.compile(
    "connection failed|connection to server .* failed|failed to resolve host|could not translate host"
)
# A broken connection, a completion that is unknown, a shutdown, and faults of the server itself.
_DOUBTFUL_SQLSTATES = ("08", "40003", "57P", "58", "XX")
_AFTER_THE_CALL = ("result_too_large", "result_not_stored")


def effect_of(error: BaseException) -> Effect:
    """Judges a write by the error that it raised, and by all the errors behind that one.

    Returns:
        "none" if the request never left, its target refused it, or the tool says so with a `ToolError`.
        "unknown" if the request may have reached its target, and the answer was lost.
        "possible" for any other error, since it may have come after the effect.
    """
    errors = list(_chain(error))
    if any(_classify(each) == "unknown" for each in errors):
        return "unknown"
    if isinstance(error, ToolError) and error.code == "bad_arguments":
        return "none"
    if any(_is_named(each, _UNREADABLE) for each in errors):
        return "possible"
    return _classify(error)


def _chain(error: BaseException) -> Iterator[BaseException]:
    """Yields an error and those behind it, except what a library caught while it failed to connect."""
    seen: set[int] = set()
    unseen: list[tuple[BaseException, set[str]]] = [(error, set())]
    while unseen:
        error, connecting = unseen.pop()
        if id(error) in seen:  # a chain can contain a cycle
            continue
        seen.add(id(error))
        if _caught_in(error) not in connecting:
            yield error
            connecting = set()
        if _never_connected(error):
            connecting = connecting | {_package(type(error).__module__), "asyncio", "anyio", "contextlib"}
        members = error.exceptions if isinstance(error, BaseExceptionGroup) else ()
        behind = (error.__cause__, error.__context__, *members)
        unseen += [(each, connecting) for each in behind if each is not None]


def _classify(error: BaseException, depth: int = 0) -> Effect:
    """Classifies one error. An error that only wraps others is classified by those."""
    if isinstance(error, ToolError):
        return _classify_tool_error(error, depth)
    if _never_connected(error):
        return "possible" if _was_retried(error) else "none"
    known = _by_http_status(error) or _by_protocol(error)
    if known:
        return known
    if _is_named(error, _ANSWER_LOST):
        return "unknown"
    if _is_named(error, _REFUSED):
        return "none"
    wrapped = _wrapped(error) if depth < 20 else []
    if wrapped and all(_classify(each, depth + 1) == "none" for each in wrapped):
        return "none"
    return "unknown" if _is_named(error, _CONNECTION_FAILED) else "possible"


def _classify_tool_error(error: ToolError, depth: int) -> Effect:
    """Classifies a `ToolError` by its cause, since a handler may wrap any bug in one."""
    if error.code in _AFTER_THE_CALL or isinstance(error, Reported):
        return "possible"
    cause = error.__cause__ or (None if error.__suppress_context__ else error.__context__)
    if cause is None or _caught_in(cause) == "triga" or depth >= 20:
        return "none"
    return _classify(cause, depth + 1)


def _wrapped(error: BaseException) -> list[BaseException]:
    """Returns the errors that this one wraps. Merely being raised while handling one does not count."""
    if isinstance(error, BaseExceptionGroup):
        return list(error.exceptions)
    if error.__cause__ is not None:
        return [error.__cause__]
    return [each for each in error.args if isinstance(each, BaseException)]


def _never_connected(error: BaseException) -> bool:
    library = _package(type(error).__module__)
    places = {
        (_package(frame.f_globals.get("__name__")), frame.f_code.co_name)
        for frame, _ in traceback.walk_tb(error.__traceback__)
    }
    if library == "redis":
        # The client connects again by itself after a hang-up, when the command has already been sent.
        return ("redis", "get_connection") in places
    if library in ("psycopg", "psycopg2") and _POSTGRES_NOT_CONNECTED.match(str(error)):
        return True
    return ("socket", "create_connection") in places or _is_named(error, _NOT_CONNECTED)


def _was_retried(error: BaseException) -> bool:
    """Returns whether botocore had retried. It drops earlier errors, so only its loop counter shows it."""
    return any(
        (_package(frame.f_globals.get("__name__")), frame.f_code.co_name) == ("botocore", "_send_request")
        and frame.f_locals.get("attempts", 1) > 1
        for frame, _ in traceback.walk_tb(error.__traceback__)
    )


def _by_http_status(error: BaseException) -> Effect | None:
    response = _field(error, "response")
    metadata = _field(response, "ResponseMetadata")  # botocore's
    found = [_field(metadata, "HTTPStatusCode"), _field(response, "status_code")]
    found += [_field(error, name) for name in ("status_code", "http_status", "status")]
    status = next((each for each in found if isinstance(each, int) and 200 <= each < 600), None)
    if status is None:
        return None
    if leaves_doubt(status):
        return "unknown"
    # After a retry or a redirect, the refusal is that of a later request than the one that may have acted.
    earlier = _field(response, "history") or _field(error, "history")
    redirects = [_field(each, "status_code") or _field(each, "status") for each in earlier or ()]
    is_later = _field(metadata, "RetryAttempts") or 302 in redirects or 303 in redirects
    return "none" if status >= 400 and not is_later else "possible"


def _by_protocol(error: BaseException) -> Effect | None:
    """Judges an error of a database or a mail server, once there has been a connection to it."""
    sqlstate = _field(error, "sqlstate") or _field(error, "pgcode")
    if isinstance(sqlstate, str):
        return "unknown" if sqlstate.startswith(_DOUBTFUL_SQLSTATES) else "none"
    sqlite_code = _field(error, "sqlite_errorname")
    if isinstance(sqlite_code, str):
        return "unknown" if sqlite_code.startswith("SQLITE_IOERR") else "none"
    if _is_named(error, "SMTPDataError"):
        return "none" if _field(error, "smtp_code") in range(400, 600) else "unknown"
    is_of_redis = _package(type(error).__module__) == "redis"
    if is_of_redis and _is_named(error, "ConnectionError"):
        return "unknown"  # even if it wraps a refused connection, since that was not the first
    if is_of_redis and _is_named(error, "ResponseError"):
        # Redis does not roll back the other commands of a pipeline or a script.
        return "possible" if re.search("of pipeline|script", str(error)) else "none"
    return None


def _is_named(error: BaseException, pattern: re.Pattern[str] | str) -> bool:
    return any(re.fullmatch(pattern, kind.__name__) for kind in type(error).__mro__)


def _caught_in(error: BaseException) -> str:
    """Returns the name of the package whose code caught the error."""
    return _package(error.__traceback__.tb_frame.f_globals.get("__name__")) if error.__traceback__ else ""


def _package(module: object) -> str:
    return str(module).partition(".")[0]


def _field(holder: object, name: str) -> Any:
    try:
        return holder.get(name) if isinstance(holder, dict) else getattr(holder, name, None)
    except Exception:  # a property of someone else's class
        return None
