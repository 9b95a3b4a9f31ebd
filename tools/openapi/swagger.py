"""Translates Swagger 2.0 constructs into OpenAPI 3. They also turn up in version 3 documents."""

from typing import Any

from ..json_schema.conform import Schema
from ..json_schema.keywords import has_flag, normalize_keywords
from .request import FORM, MULTIPART, bare_type

_STYLES = {"ssv": "spaceDelimited", "pipes": "pipeDelimited", "tsv": "tabDelimited"}
BODY_LOCATIONS = ("body", "formData")


def upgraded(parameter: dict[str, Any]) -> dict[str, Any]:
    """Returns a parameter with a `schema` and a `style` in place of `type` and `collectionFormat`."""
    if parameter.get("schema") or parameter.get("content") or "type" not in parameter:
        return parameter
    collection = parameter.get("collectionFormat")
    is_array = parameter["type"] == "array"
    style = {"style": _STYLES.get(str(collection)), "explode": collection == "multi"} if is_array else {}
    return style | parameter | {"schema": normalize_keywords(parameter)}


def body_of(parameters: list[dict[str, Any]], consumes: list[str]) -> dict[str, Any]:
    """Returns the `requestBody` that is equivalent to the `body` or `formData` parameters."""
    for each in (each for each in reversed(parameters) if each["in"] == "body"):
        media = {"schema": each.get("schema")}
        return each | {"content": dict.fromkeys(consumes or ["application/json"], media)}
    fields = {str(each["name"]): each for each in parameters if each["in"] == "formData"}
    if not fields:
        return {}
    required = [name for name, each in fields.items() if has_flag(each, "required")]
    properties: Schema = {name: each.get("schema", {}) for name, each in fields.items()}
    encoding = {
        name: {k: each[k] for k in ("style", "explode") if k in each} for name, each in fields.items()
    }
    kinds = [kind for kind in consumes if bare_type(kind) in (FORM, MULTIPART)] or [FORM]
    if any(each.get("type") == "file" for each in fields.values()):
        kinds = [MULTIPART]
    media = {"schema": {"properties": properties, "required": required}, "encoding": encoding}
    return {"required": bool(required), "content": dict.fromkeys(kinds, media)}


def server_of(document: dict[str, Any], operation: dict[str, Any]) -> str:
    """Returns the server's URL. Without a `host`, it is relative to the document's own URL."""
    schemes = operation.get("schemes") or document.get("schemes") or ["https"]
    scheme = "https" if "https" in schemes else "http"
    path = "/" + str(document.get("basePath") or "").lstrip("/")
    return f"{scheme}://{document['host']}{path}" if document.get("host") else path
