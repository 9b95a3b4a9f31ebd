"""Chooses among the media types that an operation accepts and returns."""

import re
from collections.abc import Iterable
from typing import Any

from ..files import FILE_ID_HINT
from ..json_schema.conform import Schema
from ..json_schema.keywords import normalize_keywords
from ..json_schema.references import References, Unusable
from ..remote.credentials import HEADER_VALUE
from .request import FORM, MULTIPART, bare_type, is_json, is_json_sequence, takes_json

FILE_SCHEMA = {"type": "string", "description": f"The id of a file, {FILE_ID_HINT}"}
_POSITIONAL = {"prefixEncoding", "itemEncoding"}
_PLAIN_JSON = re.compile(r"application/json(;\s*charset=[^;]*)?", re.IGNORECASE)


def is_binary(schema: Any) -> bool:
    schema = without_null(schema)
    return schema.get("format") == "binary" or "contentMediaType" in schema


def without_null(schema: Any) -> Schema:
    if not isinstance(schema, dict):
        return {}
    variants = [variant for variant in schema.get("anyOf", ()) if variant != {"type": "null"}]
    return schema | variants[0] if len(variants) == 1 and isinstance(variants[0], dict) else schema


def has_part_layout(media: Any) -> bool:
    """Returns whether a Media Type Object encodes its parts by position, or has parts within parts."""
    if not isinstance(media, dict):
        return False
    encodings = media["encoding"].values() if isinstance(media.get("encoding"), dict) else ()
    nested = (each.keys() & {"encoding", *_POSITIONAL} for each in encodings if isinstance(each, dict))
    return bool(media.keys() & _POSITIONAL) or any(nested)


def with_item_schema(kind: str, media: dict[str, Any], references: References) -> dict[str, Any]:
    """Returns a Media Type Object in which any sequence has both `itemSchema` and an array's `schema`."""
    schema = media.get("schema") or {}
    is_list = any(normalize_keywords(each).get("type") == "array" for each in references.with_bases(schema))
    if "itemSchema" not in media and not (is_list and is_json_sequence(kind)):
        return media
    items = media.get("itemSchema", {})
    return media | {"itemSchema": items, "schema": {"type": "array", "items": items, "allOf": [schema]}}


def best_media(content: dict[str, Any], references: References) -> tuple[str, dict[str, Any]]:
    """Returns the media type to send a body as, parameters included, and its Media Type Object."""
    ranked = []
    for kind, media in content.items():
        media = media if isinstance(media, dict) else {}
        kind = kind.partition(",")[0].strip() if ";" not in kind else kind.strip()
        found = _rank(kind, media, references) if HEADER_VALUE.fullmatch(kind) else None
        if found:
            ranked.append((*found, media))
    if content and not ranked:
        layout = ", with ordered or nested parts" if any(map(has_part_layout, content.values())) else ""
        raise Unusable(f"its body can be sent only as {', '.join(content):.100}{layout}")
    return min(ranked, key=lambda each: each[0])[1:] if ranked else ("", {})


def _rank(kind: str, media: dict[str, Any], references: References) -> tuple[int, str] | None:
    """Returns a rank (lower is better) and the type to send, which for JSON is never a range like `*/*`."""
    if has_part_layout(media) and bare_type(kind).startswith((FORM, "multipart/")):
        return None
    if "itemSchema" in media and is_json_sequence(kind):
        return 3, kind
    declared = media.get("schema")
    bases = reversed(list(references.with_bases(declared)))
    schema = {k: v for each in bases for k, v in normalize_keywords(each).items()}
    base, is_list = bare_type(kind), schema.get("type") == "array"
    is_raw = schema.get("type") == "string" or is_binary(schema) or not schema.keys() - {"description"}
    if "itemSchema" in media and not is_json(base):
        return None
    if is_json(base):
        # Kubernetes gives all its patches one schema, an object, which a JSON Patch is not.
        is_mislabelled = "json-patch" in base and not is_list
        return 0 if base == "application/json" else 2 if is_mislabelled else 1, kind.replace("*+", "")
    if base in (FORM, MULTIPART):
        if is_binary(schema) or is_binary(schema.get("items")):
            return (8, kind) if base == MULTIPART else None
        if is_list or schema.get("type") == "string":
            return (8, kind) if base == FORM and not is_list else None
        has_files = any(map(file_schema, schema.get("properties", {}).values()))
        return 4 if (base == MULTIPART) == has_files else 5, kind
    is_model = isinstance(declared, dict) and "$ref" in declared and not is_binary(schema)
    if base in ("*/*", "application/*", "") and (is_model or not is_raw):
        return 6, "application/json"
    if is_raw and not base.startswith("multipart/"):
        return 6, kind or "*/*"
    is_unstructured = not is_list and not schema.keys() & {"properties", "oneOf", "anyOf"}
    return (7, kind) if takes_json(base) or (is_unstructured and not base.startswith("multipart/")) else None


def file_schema(schema: Any) -> Schema | None:
    """Returns the schema that a model sees for a file or a list of files, or None for anything else."""
    if is_binary(without_null(schema).get("items")):
        return {"type": "array", "items": FILE_SCHEMA}
    return FILE_SCHEMA if is_binary(schema) else None


def accept_header(kinds: Iterable[str]) -> str:
    """Returns the `Accept` header for these response types, or "" if the default for plain JSON will do.

    Some servers read the API's version from this header.
    """
    usable = [kind.strip() for kind in kinds if is_json(kind) and "*" not in kind]
    if not usable or any(map(_PLAIN_JSON.fullmatch, usable)) or not HEADER_VALUE.fullmatch(usable[0]):
        return ""
    return f"{usable[0]}, */*;q=0.5"
