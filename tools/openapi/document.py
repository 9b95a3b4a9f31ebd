"""Parses an OpenAPI document from JSON or YAML, and checks its version and size."""

import json
import re
from datetime import date
from typing import Any

from ..json_schema.references import Unusable

MAX_DOCUMENT = 64 * 1024 * 1024
_MAX_VALUES = 5_000_000
_UNPRINTABLE = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f\u2028\u2029\ufffe\uffff]")
"""Characters that come with pasted descriptions. One would make the YAML parser refuse the document."""


def parse(content: bytes) -> Any:
    if len(content) > MAX_DOCUMENT:
        raise Unusable("it is over 64 MiB")
    try:
        return json.loads(content)
    except ValueError:
        return _parse_yaml(content)


def checked(document: Any) -> dict[str, Any]:
    """Returns a copy that holds only JSON types. Its size is limited, since YAML aliases can be endless."""
    budget = _MAX_VALUES

    def plain(value: Any) -> Any:
        nonlocal budget
        budget -= 1
        if budget < 0:
            raise Unusable(f"it has over {_MAX_VALUES:,} values")
        if isinstance(value, dict):
            return {_key(plain(key)): plain(item) for key, item in value.items()}
        if isinstance(value, list | tuple):
            return list(map(plain, value))
        if isinstance(value, str):  # half a surrogate pair could be neither stored nor sent
            return value if value.isascii() else value.encode(errors="replace").decode()
        if isinstance(value, date):
            return value.isoformat()
        return value if isinstance(value, int | float | None) else str(value)

    version = document.get("openapi") or document.get("swagger") if isinstance(document, dict) else None
    if not re.match(r"2(\.0)?$|3(\.[012]\b|$)", str(version)):
        raise Unusable("it is neither OpenAPI 3.0, 3.1 or 3.2 nor Swagger 2.0")
    if not isinstance(document.get("paths"), dict):
        raise Unusable("it has no paths")
    return plain(document)


def _key(key: Any) -> str:
    return key if isinstance(key, str) else json.dumps(key)


def _parse_yaml(content: bytes) -> Any:
    import yaml
    from yaml.composer import Composer

    fastest: Any = getattr(yaml, "CSafeLoader", yaml.SafeLoader)

    # libyaml's own composer refuses a redefined anchor, and would crash on a deep document.
    class Loader(fastest, Composer):
        """OpenAPI is YAML 1.2, in which `NO`, `on`, `12:30` and a date are text."""

        def get_single_node(self) -> Any:
            self.anchors = {}
            return Composer.get_single_node(self)

        def compose_node(self, parent: Any, index: Any) -> Any:
            event = self.peek_event()
            if not isinstance(event, yaml.AliasEvent):
                self.anchors.pop(event.anchor, None)
            return Composer.compose_node(self, parent, index)

    Loader.yaml_implicit_resolvers = {}
    for tag, pattern in {
        "null": r"~|null|Null|NULL|",
        "bool": r"true|True|TRUE|false|False|FALSE",
        "int": r"[-+]?(0|[1-9][0-9]*)",
        "float": r"[-+]?((0|[1-9][0-9]*)(\.[0-9]*)?|\.[0-9]+)([eE][-+]?[0-9]+)?",
        "merge": "<<",
    }.items():
        Loader.add_implicit_resolver(f"tag:yaml.org,2002:{tag}", re.compile(rf"({pattern})\Z"), None)
    try:
        text = content.decode(json.detect_encoding(content), "replace")
        return yaml.load(_UNPRINTABLE.sub(" ", text), Loader)
    except (yaml.YAMLError, ValueError) as error:
        mark = getattr(error, "problem_mark", None)
        raise Unusable("it is neither JSON nor YAML" + (f" (line {mark.line + 1})" if mark else "")) from None
