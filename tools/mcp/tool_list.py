"""An MCP server's list of tools as offers. An entry that cannot be a tool costs only itself."""

import math
from collections.abc import Callable
from typing import Any

from ..json_schema.normalize import Unusable, as_parameters, simplified
from ..remote.listings import Offer
from ..remote.source import free_name, parameter_stem
from ..results import to_text

_SCHEMA_KEYS = ("inputSchema", "input_schema", "parameters")


def offers_of(entries: list[Any], hide: Callable[[Any], Any], *, trusts_hints: bool) -> list[Offer]:
    offers: list[Offer] = []
    first: dict[str, Any] = {}
    for number, entry in enumerate(entries, 1):
        name = entry.get("name") if isinstance(entry, dict) else None
        if not isinstance(name, str) or not name:
            offers.append(Offer(name=f"entry_{number}", fault=f"it has no name: {to_text(hide(entry)):.100}"))
        elif name not in first:
            first[name] = entry
            offers.append(_offer(entry, hide, trusts_hints))
        elif entry != first[name]:
            fault = "an earlier tool has the same name, and a call could not tell them apart"
            offers.append(Offer(name=f"{hide(name)}.duplicate", labels=[hide(name)], fault=fault))
    return offers


def _offer(tool: dict[str, Any], hide: Callable[[Any], Any], trusts_hints: bool) -> Offer:
    description = to_text(hide(tool.get("description") or tool.get("title") or ""))
    offer = Offer(name=hide(tool["name"]), description=description)
    if trusts_hints and isinstance(hints := tool.get("annotations"), dict):
        reads, repeats = (hints.get(hint) in (True, "true") for hint in ("readOnlyHint", "idempotentHint"))
        offer.effect = "read" if reads else "idempotent" if repeats else "write"
    try:
        schema = next((tool[key] for key in _SCHEMA_KEYS if tool.get(key)), {})
        if not isinstance(schema, dict):
            raise Unusable("its schema is not an object")
        schema = _finite(hide(schema))
        offer.shown, offer.original = as_parameters(simplified(schema, schema)), schema
        offer.target = {"tool": tool["name"], "names": _rename_parameters(offer)}
        if isinstance(how := tool.get("execution"), dict) and how.get("taskSupport") == "required":
            offer.target["as_task"] = True
    except Unusable as fault:
        offer.fault = str(fault)
    except (AttributeError, LookupError, RecursionError, TypeError, ValueError):
        offer.fault = "its schema is malformed"
    return offer


def _finite(part: Any) -> Any:
    """A bound or a default of NaN or infinity is no JSON, and a provider would refuse every tool for it."""
    if isinstance(part, dict):
        return {key: _finite(value) for key, value in part.items() if _is_json(value)}
    return [_finite(item) for item in part if _is_json(item)] if isinstance(part, list) else part


def _is_json(value: Any) -> bool:
    return not isinstance(value, float) or math.isfinite(value)


def _rename_parameters(offer: Offer) -> dict[str, str]:
    """Returns the server's name for each that has been given another."""
    shown, names = offer.shown, {}
    for old in shown["properties"]:
        if (stem := parameter_stem(old)) != old:
            names[old] = free_name(stem, {*shown["properties"], *names.values()})
    if names:
        shown["properties"] = {names.get(old, old): shape for old, shape in shown["properties"].items()}
        shown["required"] = [names.get(old, old) for old in shown.get("required", ())]
        offer.original = None
    return {new: old for old, new in names.items()}
