"""Picks among the media types that an operation takes and gives."""

import re
from collections.abc import Iterable
from typing import Any

from ..json_schema.conform import Schema
from ..json_schema.keywords import mended
from ..json_schema.references import References, Unusable
from ..remote.credentials import HEADER_VALUE
from .request import FORM, MULTIPART, essence, is_json, takes_json

_PLAIN_JSON = re.compile(r"application/json(;\s*charset=[^;]*)?", re.IGNORECASE)


def is_binary(shape: Any) -> bool:
    shape = without_null(shape)
    return shape.get("format") == "binary" or "contentMediaType" in shape


def without_null(shape: Any) -> Schema:
    if not isinstance(shape, dict):
        return {}
    forms = [form for form in shape.get("anyOf", ()) if form != {"type": "null"}]
    return shape | forms[0] if len(forms) == 1 and isinstance(forms[0], dict) else shape


def best_media(content: dict[str, Any], references: References) -> tuple[str, dict[str, Any]]:
    """The type to send a body as, with its parameters, and what the document says of it."""
    ranked = []
    for kind, media in content.items():
        media = media if isinstance(media, dict) else {}
        kind = kind.partition(",")[0].strip() if ";" not in kind else kind.strip()
        if found := HEADER_VALUE.fullmatch(kind) and _rank(kind, media.get("schema"), references):
            ranked.append((*found, media))
    if content and not ranked:
        raise Unusable(f"its body can be sent only as {', '.join(content):.100}")
    return min(ranked, key=lambda each: each[0])[1:] if ranked else ("", {})


def _rank(kind: str, schema: Any, references: References) -> tuple[int, str] | None:
    """Lower is better. It comes with the type to send, which is never a range such as `*/*` for JSON."""
    shape = {k: v for each in reversed(list(references.lineage(schema))) for k, v in mended(each).items()}
    base, is_list = essence(kind), shape.get("type") == "array"
    is_raw = shape.get("type") == "string" or is_binary(shape) or not shape.keys() - {"description"}
    if is_json(base):
        # Kubernetes gives all its patches one schema, an object, which a JSON Patch is not.
        is_mislabelled = "json-patch" in base and not is_list
        return 0 if base == "application/json" else 2 if is_mislabelled else 1, kind.replace("*+", "")
    if base in (FORM, MULTIPART):
        if is_binary(shape) or is_binary(shape.get("items")):
            return (8, kind) if base == MULTIPART else None
        if is_list or shape.get("type") == "string":
            return (8, kind) if base == FORM and not is_list else None
        has_files = any(map(_holds_file, shape.get("properties", {}).values()))
        return 4 if (base == MULTIPART) == has_files else 5, kind
    is_model = isinstance(schema, dict) and "$ref" in schema and not is_binary(shape)
    if base in ("*/*", "application/*", "") and (is_model or not is_raw):
        return 6, "application/json"
    if is_raw and not base.startswith("multipart/"):
        return 6, kind or "*/*"
    is_unstructured = not is_list and not shape.keys() & {"properties", "oneOf", "anyOf"}
    return (7, kind) if takes_json(base) or (is_unstructured and not base.startswith("multipart/")) else None


def _holds_file(shape: Any) -> bool:
    return is_binary(shape) or is_binary(without_null(shape).get("items"))


def accepted(kinds: Iterable[str]) -> str:
    """The `Accept` header for answers of these types, or nothing where that of plain JSON does.

    Some servers read the API's version from it.
    """
    usable = [kind.strip() for kind in kinds if is_json(kind) and "*" not in kind]
    if not usable or any(map(_PLAIN_JSON.fullmatch, usable)) or not HEADER_VALUE.fullmatch(usable[0]):
        return ""
    return f"{usable[0]}, */*;q=0.5"
