"""Reads a request as the server of an OpenAPI 3 document would, and compares it with a call's arguments."""

import email
import email.policy
import json
import re
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple
from urllib.parse import parse_qsl, unquote

CONTENT = b"\0sample"
_METHODS = ("get", "head", "options", "put", "delete", "post", "patch", "trace")
_NOT_ARGUMENTS = ("accept", "accept-encoding", "authorization", "content-length", "content-type", "cookie")
_JOINTS = {"spaceDelimited": " ", "pipeDelimited": "|"}

Pairs = list[tuple[str, str]]


class Wrong(Exception):
    """The request is not what the document asks for."""


class Arrived(NamedTuple):
    method: str
    target: str
    headers: Mapping[str, str]
    body: bytes


class Operation(NamedTuple):
    method: str
    path: str
    parameters: list[Any]
    body: Any


def operations_of(document: Any) -> dict[str, Operation]:
    found = {}
    for path, item in document.get("paths", {}).items():
        item = _followed(item, document) if not path.startswith("x-") else {}
        for method in (method for method in _METHODS if method in item):
            parameters = [*item.get("parameters", ()), *item[method].get("parameters", ())]
            operation = Operation(method.upper(), path, parameters, item[method].get("requestBody", {}))
            found[f"{method.upper()} {path}"] = operation
    return found


def judge(document: Any, operation: Operation, arguments: dict[str, Any], request: Arrived) -> None:
    path, _, suffix = operation.path.partition("#")[0].partition("?")
    query, left = parse_qsl(suffix, keep_blank_values=True), dict(arguments)
    schemes = document.get("components", {}).get("securitySchemes", {}).values()
    keys = {(each.get("in"), each.get("name", "").lower()) for each in schemes}
    keys |= {("header", name) for name in (*_NOT_ARGUMENTS, "content-encoding", "host")}
    keys |= {("query", name.lower()) for name, _ in query}
    listed = {("path", name): {} for name in re.findall(r"\{(.+?)\}", path)}
    for each in (_followed(each, document) for each in operation.parameters):
        listed[each["in"], each["name"]] = each
    for index, (key, text) in enumerate(query):
        if variable := re.fullmatch(r"\{(.+)\}", text):
            rules = listed.pop(("path", variable[1]), {})
            query[index] = key, _joined(_take(left, "query", key), rules)
    for (place, name), each in listed.items():
        if (place, name.lower()) in keys or (place == "path" and f"{{{name}}}" not in path):
            continue
        value = _take(left, place, name)
        if place == "path":
            path = path.replace(f"{{{name}}}", _joined(value, each))
        elif place == "query":
            query += _pairs(name, value, each)
        elif place == "header":
            _compare(f"the header {name}", request.headers.get(name), _joined(value, each))
        elif f"{name}={_joined(value, each)}" not in unquote(request.headers.get("Cookie", "")):
            raise Wrong(f"the cookie {name} is missing")
    sent_path, _, sent_query = request.target.partition("?")
    _compare("the path", (request.method, unquote(sent_path)), (operation.method, path))
    _compare("the query", sorted(parse_qsl(sent_query, keep_blank_values=True)), sorted(query))
    _judge_body(document, _followed(operation.body, document), left, request)


def _judge_body(document: Any, body: Any, arguments: dict[str, Any], request: Arrived) -> None:
    offered, kind = body.get("content", {}), request.headers.get("Content-Type", "")
    if not offered or not (kind or arguments or body.get("required")):
        _compare("the body", (request.body, arguments), (b"", {}))
        return
    exact_first = sorted(offered, key=lambda name: "*" in name)
    media = next((offered[name] for name in exact_first if _is_of_type(kind, name)), None)
    if media is None:
        raise Wrong(f"the body is {kind!r}, and not one of {list(offered)}")
    names = list(dict.fromkeys(_fields(media.get("schema", {}), document, ())))
    if kind.startswith("multipart/") and not names and list(arguments) == ["file"]:
        value = arguments  # the document gives the part no name
    elif list(arguments) == ["body"] and ("body" not in names or isinstance(arguments["body"], dict)):
        value = arguments["body"]
    else:
        value = {name: _take(arguments, "field", name) for name in names if _names(arguments, "field", name)}
        _compare("what has no field", arguments, {})
    if kind.startswith(("multipart/form-data", "application/x-www-form")) and isinstance(value, dict):
        encodings = media.get("encoding", {})
        pairs = [p for n, v in value.items() for p in _pairs(n, v, encodings.get(n, {}), is_field=True)]
        expected = [(name, CONTENT.decode() if _is_file(text) else text) for name, text in pairs]
        _compare("the form", sorted(_form(kind, request.body)), sorted(expected))
    elif _is_file(value):
        _compare("the body", request.body, CONTENT)
    elif "json" in kind or not isinstance(value, str):
        _compare("the body", json.loads(request.body), value)
    else:
        _compare("the body", request.body.decode(), value)


def _is_of_type(sent: str, declared: str) -> bool:
    (kind, *given), (pattern, *wanted) = (
        each.lower().replace(" ", "").split(";") for each in (sent, declared)
    )
    pattern = re.escape(pattern.replace("*+", "*")).replace(r"\*", ".*")
    return bool(re.fullmatch(pattern, kind)) and all(p in given for p in wanted if p and "boundary" not in p)


def _form(kind: str, body: bytes) -> list[tuple[Any, str]]:
    if not kind.startswith("multipart/"):
        return list(parse_qsl(body.decode(), keep_blank_values=True))
    head = f"Content-Type: {kind}\r\n\r\n".encode()
    parts: Any = email.message_from_bytes(head + body, policy=email.policy.HTTP).iter_parts()
    return [
        (p.get_param("name", header="Content-Disposition"), p.get_payload(decode=True).decode())
        for p in parts
    ]


def _fields(schema: Any, document: Any, within: tuple[str, ...]) -> Iterator[str]:
    if (reference := schema.get("$ref")) and reference not in within:
        yield from _fields(_followed(schema, document), document, (*within, reference))
    yield from schema.get("properties", ())
    for form in (form for key in ("allOf", "anyOf", "oneOf") for form in schema.get(key, ())):
        yield from _fields(form, document, within)


def _names(arguments: dict[str, Any], place: str, name: str) -> list[str]:
    """The arguments that may stand for a parameter, by the manual's rules."""
    name = name.replace("<", "_lt").replace(">", "_gt").removesuffix("[]").removesuffix("]")
    stem = re.sub(r"[^\w.-]+", "_", name, flags=re.ASCII)[:50] or "value"
    return [
        each
        for each in arguments
        if re.fullmatch(rf"{re.escape(stem)}|{place}_{re.escape(stem)}(_\d+)?", each)
    ]


def _take(arguments: dict[str, Any], place: str, name: str) -> Any:
    if not (names := _names(arguments, place, name)):
        raise Wrong(f"the tool has no parameter for {name}")
    return arguments.pop(names[0])


def _pairs(name: str, value: Any, rules: Any, is_field: bool = False) -> Pairs:
    style = rules.get("style", "form")
    if value is None:
        return []
    if style == "deepObject" and isinstance(value, dict | list):
        inner = value.items() if isinstance(value, dict) else enumerate(value)
        return [pair for key, item in inner for pair in _pairs(f"{name}[{key}]", item, rules)]
    if _holds_json(rules) or not rules.get("explode", style == "form"):
        return [(name, _joined(value, rules))]
    if isinstance(value, dict) and (not is_field or rules.keys() & {"style", "explode"}):
        return [(key, _text(item)) for key, item in value.items()]
    return [(name, _text(item)) for item in (value if isinstance(value, list) else [value])]


def _joined(value: Any, rules: Any) -> str:
    if _holds_json(rules):
        return json.dumps(value, separators=(",", ":"))
    if isinstance(value, dict):
        value = [f"{key}{'=' if rules.get('explode') else ','}{_text(item)}" for key, item in value.items()]
    return _JOINTS.get(rules.get("style"), ",").join(
        map(_text, value if isinstance(value, list) else [value])
    )


def _holds_json(rules: Any) -> bool:
    return any("json" in kind for kind in [*rules.get("content", ()), rules.get("contentType", "")])


def _text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, separators=(",", ":"))


def _is_file(value: Any) -> bool:
    return isinstance(value, str) and value.startswith("file_") and len(value) > 20


def _followed(node: Any, document: Any) -> Any:
    while "$ref" in node:
        steps, node = unquote(node["$ref"]).split("/")[1:], document
        for step in steps:
            step = step.replace("~1", "/").replace("~0", "~")
            node = node[int(step) if isinstance(node, list) else step]
    return node


def _compare(what: str, arrived: Any, expected: Any) -> None:
    if arrived != expected:
        raise Wrong(f"{what} is {arrived!r:.150}, and not {expected!r:.150}")
