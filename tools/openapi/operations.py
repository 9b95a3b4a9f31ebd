"""Each operation of a document as a tool's parameters, and the route by which those are sent."""

import re
from collections.abc import Iterator
from typing import Any

from ..definition import Effect
from ..json_schema.conform import Schema
from ..json_schema.keywords import has_flag
from ..json_schema.normalize import Schemas
from ..json_schema.references import Unusable
from ..remote.credentials import HEADER_NAME
from ..remote.listings import Offer
from . import swagger
from .form import Form, slot_of
from .media import accepted, best_media
from .paths import Address, Rivals, address_of
from .request import TEMPLATE, Route

_EFFECTS: dict[str, Effect] = {
    "get": "read", "head": "read", "options": "read", "query": "read", "put": "idempotent",
    "delete": "idempotent", "post": "write", "patch": "write", "trace": "write",
}  # fmt: skip
_PLACES = ("path", "query", "header", "cookie")
# They say who calls, or where a request goes and where it ends.
_NOT_THE_MODELS = re.compile(
    r"accept(-encoding)?|(proxy-)?authorization|connection|content-(type|length|encoding)|cookie|expect|host"
    r"|te|transfer-encoding|upgrade|forwarded|x-forwarded-.*|x-(original|rewrite)-url|x-(http-)?method.*"
)

Node = dict[str, Any]


class Operations:
    """`supplied` are the parameters that the app sends by itself, as (place, name)."""

    def __init__(self, document: Node, supplied: set[tuple[str, str]]) -> None:
        self._document = document
        self._schemas = Schemas(document, without_read_only=True)
        # Azure keeps the paths that have a query apart.
        self._paths = document["paths"] | _node(document.get("x-ms-paths"))
        self._rivals = Rivals(self._paths)
        schemes = _node(document.get("components")).get("securitySchemes") or document.get(
            "securityDefinitions"
        )
        keys = list(map(_node, _node(schemes).values()))
        hidden = supplied | {(str(key.get("in")), str(key.get("name"))) for key in keys}
        self._hidden = {(place, name.lower()) for place, name in hidden}

    def offers(self) -> Iterator[Offer]:
        for path, item in self._paths.items():
            if path.startswith("x-"):
                continue
            try:
                item = self._followed(item)
            except Unusable as fault:
                yield Offer(name=path, fault=str(fault))
                continue
            for method in (method for method in _EFFECTS if method in item):
                words = re.findall(r"[A-Za-z0-9]+", f"{method} {path}")
                offer = Offer(
                    name="_".join(words), labels=[f"{method.upper()} {path}"], effect=_EFFECTS[method]
                )
                try:
                    self._fill(offer, method, path, item)
                except Unusable as fault:
                    offer.fault = str(fault)
                except (AttributeError, LookupError, RecursionError, TypeError, ValueError) as error:
                    offer.fault = f"it is malformed ({type(error).__name__}: {error!s:.100})"
                yield offer

    def _fill(self, offer: Offer, method: str, path: str, item: Node) -> None:
        operation = self._followed(item[method])
        offer.name = str(operation.get("operationId") or offer.name)
        offer.labels += [f"tag:{tag}" for tag in _listed(operation.get("tags"))]
        prose = (str(operation.get(key) or "").strip() for key in ("summary", "description"))
        offer.description = "\n\n".join(dict.fromkeys(filter(None, prose))) or offer.labels[0]
        if method == "trace":
            raise Unusable("TRACE would show the credentials")
        given = [*_listed(item.get("parameters")), *_listed(operation.get("parameters"))]
        listed = [swagger.upgraded(self._followed(each)) for each in given]
        if not all("in" in each and "name" in each for each in listed):
            raise Unusable("one of its parameters has no `name`, or no `in`")
        address = address_of(path, [each["name"] for each in listed if each["in"] == "path"])
        route = Route(method=method.upper(), path=address.path, server=self._server(operation, item))
        route.query, route.accept = address.fixed, accepted(self._answer_types(operation))
        consumes = _listed(operation.get("consumes") or self._document.get("consumes"))
        body = self._followed(operation.get("requestBody") or swagger.body_of(listed, consumes))
        self._add_arguments(offer, route, self._parameters(address, listed), body)
        spanning = [slot.name for slot in route.slots.values() if slot.has_slashes]
        route.rivals = self._rivals.of(route.path, spanning)
        offer.target = route.model_dump()

    def _add_arguments(self, offer: Offer, route: Route, parameters: list[Node], body: Node) -> None:
        route.media_type, media = best_media(body.get("content") or {}, self._schemas.references)
        # In one go, so that they share their definitions.
        given = [*map(_shape_of, parameters), media.get("schema") or {}]
        whole = self._schemas.simplified({"prefixItems": given})
        form, (*shapes, body_shape) = Form(route), whole["prefixItems"]
        for each, shape in zip(parameters, shapes, strict=True):
            form.add(
                slot_of(each), _described(shape, each), each["in"] == "path" or has_flag(each, "required")
            )
        if route.media_type:
            form.add_body(
                _described(body_shape, body), _node(media.get("encoding")), has_flag(body, "required")
            )
        definitions = {"$defs": whole["$defs"]} if "$defs" in whole else {}
        offer.shown, offer.files = form.schema() | definitions, form.files

    def _parameters(self, address: Address, listed: list[Node]) -> list[Node]:
        """An operation's own replace those of its path, and those the ones that the path only implies."""
        in_path = TEMPLATE.findall(address.path)
        implied = [{"in": "path", "name": name} for name in in_path]
        implied += [{"in": "query", "name": name} for name in (*address.asked.values(), *address.optional)]
        found: dict[tuple[str, str], Node] = {}
        for each in (*implied, *listed):
            place, name = each["in"], str(each["name"])
            if place == "path" and name not in in_path and name.strip("+*") in in_path:
                each = each | {"name": (name := name.strip("+*"))}
            if (
                place in ("path", "query")
                and name in address.asked
                and (place == "query" or name not in in_path)
            ):
                place, name = "query", address.asked[name]
                each = each | {"in": place, "name": name}
            if place == "path" and name in address.spanning:
                each = each | {"allowReserved": True}
            if place == "query" and name in address.asked.values():
                each = {"required": True} | each
            if self._is_the_models(place, name, address) and _can_be_sent(each):
                found[place, name.lower() if place == "header" else name] = each
        return list(found.values())

    def _is_the_models(self, place: str, name: str, address: Address) -> bool:
        if place == "path":
            return f"{{{name}}}" in address.path
        is_reserved = place == "header" and _NOT_THE_MODELS.fullmatch(name.lower())
        is_fixed = place == "query" and name in dict(address.fixed)
        return not (
            is_reserved or is_fixed or place in swagger.BODY_PLACES or (place, name.lower()) in self._hidden
        )

    def _answer_types(self, operation: Node) -> Iterator[str]:
        yield from map(str, _listed(operation.get("produces") or self._document.get("produces")))
        for status, answer in _node(operation.get("responses")).items():
            if status.startswith("2"):
                for each in self._schemas.references.lineage(answer):
                    yield from _node(each.get("content"))

    def _server(self, operation: Node, item: Node) -> str:
        servers = [
            each for level in (operation, item, self._document) for each in _listed(level.get("servers"))
        ]
        if not servers:
            return swagger.server_of(self._document, operation)
        server = servers[0] if isinstance(servers[0], dict) else {"url": servers[0]}

        def value(found: re.Match[str]) -> str:
            variable = _node(_node(server.get("variables")).get(found[1]))
            return str(variable.get("default", [*_listed(variable.get("enum")), found[0]][0]))

        return TEMPLATE.sub(value, str(server.get("url", "/")).strip())

    def _followed(self, node: Any) -> Node:
        """What stands beside a reference overrules its target."""
        beside: Node = {}
        for _ in range(20):
            if not isinstance(node, dict):
                raise Unusable(f"it has {node!r:.40} where an object belongs")
            beside = {key: value for key, value in node.items() if key != "$ref"} | beside
            if "$ref" not in node:
                return beside
            node = self._schemas.references.target(node["$ref"])
        raise Unusable("its references go round in a circle")


def _can_be_sent(parameter: Node) -> bool:
    """One with an impossible name is left out, and costs its operation only if it is required."""
    place, name = parameter["in"], str(parameter["name"])
    if place not in _PLACES:
        raise Unusable(f"its parameter {name!r:.80} is in {place!r:.20}, which is not supported")
    is_named = HEADER_NAME.fullmatch(name) if place in ("header", "cookie") else name
    if name and not is_named and has_flag(parameter, "required"):
        raise Unusable(f"{name!r:.80} cannot name a {place}")
    return bool(is_named)


def _shape_of(parameter: Node) -> Any:
    holder = next(iter(_node(parameter.get("content")).values()), parameter)
    return _node(holder).get("schema") or {"type": "string"}


def _described(shape: Any, holder: Node) -> Schema:
    note = {"description": str(holder["description"])} if holder.get("description") else {}
    return _node(shape) | note


def _node(value: Any) -> Node:
    return value if isinstance(value, dict) else {}


def _listed(value: Any) -> list[Any]:
    """A lone item stands for a list of it."""
    return value if isinstance(value, list) else [value] if value else []
