"""Gives code a recorded result as the type that its function declares."""

import contextlib
import functools
import inspect
import typing
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

from ..errors import DefinitionError
from ..tools.definition import Tool
from ..tools.files import FileStore
from .output import Output, UnusableReply

HAPPENED_AS_CHECKED = "It happened, as a check has confirmed. Its result is not known."
UNKNOWN_RESULTS = (HAPPENED_AS_CHECKED, "It happened, as a person has confirmed. Its result is not known.")


def return_type_of(function: Callable[..., Any]) -> Any:
    """Returns a function's return type, or `Any` if it has none, or one that cannot be read."""
    with contextlib.suppress(NameError, AttributeError, SyntaxError, TypeError, ValueError):
        declared = inspect.signature(function).return_annotation
        if declared is not inspect.Signature.empty and not inspect.isclass(function):
            names = getattr(inspect.unwrap(function), "__globals__", {})
            holder = SimpleNamespace(__annotations__={"return": declared})
            return typing.get_type_hints(holder, names, include_extras=True)["return"]
    return Any


def result_of(tool: Tool, stored: Any, files: FileStore) -> Any:
    """Returns a call's result as the tool's type, or else as JSON. One that is not known is None."""
    if stored in UNKNOWN_RESULTS:
        return None
    with contextlib.suppress(DefinitionError, UnusableReply, TypeError):
        if not tool.source:
            return output_of(return_type_of(tool.function)).restore(stored, [], files)
    return stored


@functools.lru_cache(maxsize=1024)
def output_of(kind: Any) -> Output:
    return Output(kind, "A step")
