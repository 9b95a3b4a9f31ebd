"""What Swagger 2.0 says otherwise than OpenAPI 3. Its habits turn up in documents of version 3 too."""

from typing import Any

from ..json_schema.conform import Schema
from ..json_schema.keywords import has_flag, mended
from .request import FORM, MULTIPART, essence

_STYLES = {"ssv": "spaceDelimited", "pipes": "pipeDelimited", "tsv": "tabDelimited"}
BODY_PLACES = ("body", "formData")


def upgraded(parameter: dict[str, Any]) -> dict[str, Any]:
    """A parameter that has its type in itself, with a schema and a style."""
    if parameter.get("schema") or parameter.get("content") or "type" not in parameter:
        return parameter
    form = parameter.get("collectionFormat")
    listing = (
        {"style": _STYLES.get(str(form)), "explode": form == "multi"} if parameter["type"] == "array" else {}
    )
    return listing | parameter | {"schema": mended(parameter)}


def body_of(parameters: list[dict[str, Any]], consumes: list[str]) -> dict[str, Any]:
    """The `requestBody` that those parameters stand for."""
    for each in (each for each in reversed(parameters) if each["in"] == "body"):
        media = {"schema": each.get("schema")}
        return each | {"content": dict.fromkeys(consumes or ["application/json"], media)}
    fields = {str(each["name"]): each for each in parameters if each["in"] == "formData"}
    if not fields:
        return {}
    required = [name for name, each in fields.items() if has_flag(each, "required")]
    shapes: Schema = {name: each.get("schema", {}) for name, each in fields.items()}
    encoding = {
        name: {k: each[k] for k in ("style", "explode") if k in each} for name, each in fields.items()
    }
    kinds = [kind for kind in consumes if essence(kind) in (FORM, MULTIPART)] or [FORM]
    if any(each.get("type") == "file" for each in fields.values()):
        kinds = [MULTIPART]
    media = {"schema": {"properties": shapes, "required": required}, "encoding": encoding}
    return {"required": bool(required), "content": dict.fromkeys(kinds, media)}


def server_of(document: dict[str, Any], operation: dict[str, Any]) -> str:
    """What it leaves out is as in the document's own address."""
    schemes = operation.get("schemes") or document.get("schemes") or ["https"]
    scheme = "https" if "https" in schemes else "http"
    path = "/" + str(document.get("basePath") or "").lstrip("/")
    return f"{scheme}://{document['host']}{path}" if document.get("host") else path
