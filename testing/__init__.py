"""Helpers for testing an app with no model, no key and no Ray."""

from typing import TYPE_CHECKING, Any

from ..runtime.models.prompt import Prompt, call
from .scripted_model import ScriptedModel

if TYPE_CHECKING:
    from .harness import TestApp

__all__ = ["Prompt", "ScriptedModel", "TestApp", "call"]


def __getattr__(name: str) -> Any:
    """Imports `TestApp` lazily, since workers import this package and do not need its HTTP client."""
    if name != "TestApp":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from .harness import TestApp

    return TestApp
