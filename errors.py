"""Triga's errors, sorted by who must act."""

import reprlib
from collections.abc import Iterable, Mapping
from typing import Any

from pydantic import ValidationError

from .secrecy.masking import without_secrets


class TrigaError(Exception):
    """The base of every error that Triga raises. The message names the cause and the fix.

    Messages often quote other exceptions, so secrets are masked here, before one can be stored or sent.
    """

    code = "error"

    def __init__(self, message: str, *, code: str | None = None) -> None:
        self.message = without_secrets(str(message))
        super().__init__(self.message)
        if code:
            self.code = str(code)


class DefinitionError(TrigaError):
    """The app's author must act: an agent, tool, pool or model is defined wrongly."""

    code = "bad_definition"


class RequestError(TrigaError):
    """The caller must act: the request is malformed, or does not fit the state of what it names."""

    code = "bad_request"


class NotFound(RequestError):
    """The request names a run, file or decision that does not exist."""

    code = "not_found"


class Conflict(RequestError):
    """The request is well formed, but comes too late or contradicts an earlier one."""

    code = "conflict"


class Forbidden(RequestError):
    """The caller has no valid credentials (`unauthorized`), or may not do this (`forbidden`)."""

    code = "forbidden"


class Unavailable(TrigaError):
    """The operator must act: the store, Ray or the service cannot be reached or started."""

    code = "unavailable"


class Overloaded(Unavailable):
    """The tenant's queue is full. The caller should try again after `retry_after` seconds."""

    code = "queue_full"
    retry_after = 5


class ToolError(TrigaError):
    """The model must act: a tool raises this to say why it did nothing."""

    code = "tool_error"


class ModelError(TrigaError):
    """A model gave no usable reply."""

    code = "model_error"

    def __init__(
        self,
        message: str,
        *,
        code: str | None = None,
        retryable: bool = False,
        retry_after: float | None = None,
    ) -> None:
        super().__init__(message, code=code)
        self.retryable = retryable
        self.retry_after = retry_after


class RunError(TrigaError):
    """The output of a run was asked for, but the run has not succeeded."""

    code = "run_not_succeeded"


def explain(error: ValidationError) -> str:
    """Returns one line that names each invalid field, what was expected and what was given."""
    return explain_faults(error.errors(include_url=False)[:10])


def explain_faults(found: Iterable[Mapping[str, Any]]) -> str:
    faults = []
    for fault in found:
        location = ".".join(str(part) for part in fault["loc"])[:200]
        text = fault["msg"].removeprefix("Value error, ")
        if fault["type"] not in ("missing", "extra_forbidden", "value_error", "json_invalid"):
            text += f" (got {reprlib.repr(fault['input']):.80})"
        faults.append(f"{location}: {text}" if location else text)
    return "; ".join(faults)
