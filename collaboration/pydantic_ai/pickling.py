"""Pickles a Pydantic AI agent for the workers of an app that a script defines."""

import contextvars
import importlib
import io
import pickle
import sys
import weakref
from typing import Any

import cloudpickle
from pydantic_ai import Agent
from pydantic_ai.models import Model


class _Pickler(cloudpickle.Pickler):
    def reducer_override(self, obj: Any) -> Any:
        if isinstance(obj, Agent | Model) and (home := _home_of(obj)):
            return _imported, home
        if isinstance(obj, contextvars.ContextVar):  # an agent keeps its overrides in these
            try:
                return _variable, (obj.name, {"default": contextvars.Context().run(obj.get)})
            except LookupError:
                return _variable, (obj.name, {})
        if isinstance(obj, weakref.WeakValueDictionary):
            return weakref.WeakValueDictionary, ()
        return super().reducer_override(obj)


def pickled_agent(agent: Agent[Any, Any]) -> bytes:
    """Pickles the agent by its name if a module holds it, and otherwise by value."""
    try:
        _Pickler(buffer := io.BytesIO()).dump(agent)
    except (TypeError, pickle.PicklingError) as error:
        raise TypeError(
            f"{error}, in a Pydantic AI agent. If that is its model's client, name the model with a string "
            "and pass defer_model_check=True"
        ) from error
    return buffer.getvalue()


def unpickled_agent(pickled: bytes) -> Agent[Any, Any]:
    return pickle.loads(pickled)


def _home_of(thing: object) -> tuple[str, str] | None:
    for module_name, module in list(sys.modules.items()):
        names = getattr(module, "__dict__", {})
        if names.get("__spec__") and names.get("__name__") == module_name != "__main__":
            for name, value in list(names.items()):
                if value is thing:
                    return module_name, name
    return None


def _imported(module: str, name: str) -> Any:
    return getattr(importlib.import_module(module), name)


def _variable(name: str, options: dict[str, Any]) -> contextvars.ContextVar[Any]:
    return contextvars.ContextVar(name, **options)
