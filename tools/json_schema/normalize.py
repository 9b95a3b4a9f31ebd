"""Normalizes remote JSON schemas, of any draft or of OpenAPI, into self-contained ones of draft 2020-12."""

import contextlib
import re
from typing import Any, Literal, NamedTuple

from .conform import Schema
from .discriminators import Discriminators, tag_of
from .keywords import HAS_SCHEMA, HAS_SCHEMA_LIST, HAS_SCHEMA_MAP, IN_PLACE, has_flag, normalize_keywords
from .merging import make_satisfiable, merge, or_null
from .references import References, Unusable

_MAX_INLINED = 1_000
_MAX_PARTS = 10_000
_MAX_DEPTH = 64
_UNIONS = ("oneOf", "anyOf")

_Layout = Literal["inlined", "defined", "cut"]


class _TooLarge(Unusable):
    def __init__(self) -> None:
        super().__init__(f"its schema has over {_MAX_PARTS:,} parts, or nests over {_MAX_DEPTH} deep")


class Normalizer:
    """Normalizes the schemas of one document, against whose `root` their references resolve."""

    def __init__(self, root: Any, *, without_read_only: bool = False) -> None:
        self.references = References(root)
        self.discriminators = Discriminators(self.references)
        self.without_read_only = without_read_only

    def simplified(self, schema: Schema) -> Schema:
        """Inlines references. Recursive ones, or all if the result is too large, go to `$defs`.

        If even that is too large, only the nearest definitions are kept, and the others accept any value.
        """
        for layout in ("inlined", "defined"):
            with contextlib.suppress(_TooLarge):
                return _Simplifier(self, layout).simplify(schema)
        return _Simplifier(self, "cut").simplify(schema)


def simplified(schema: Schema, root: Any) -> Schema:
    """Normalizes the schema of a tool's parameters, for which some servers give only the properties."""
    is_bare = all(isinstance(each, dict) and isinstance(each.get("type"), str) for each in schema.values())
    if schema and is_bare and not schema.keys() & (HAS_SCHEMA | HAS_SCHEMA_MAP):
        schema = {"properties": schema}
    return Normalizer(root).simplified(schema)


class _Scope(NamedTuple):
    depth: int = 0
    within: tuple[int, ...] = ()
    """The `id` of each `$ref` target that is being inlined."""
    chain: tuple[int, ...] = ()
    """The targets in `within` that describe the current value, and not a value that contains it."""
    is_base: bool = False
    """Whether another schema extends this one through `allOf`."""
    tag: str | None = None
    """The discriminator property that selected this variant."""

    def child(self) -> "_Scope":
        return _Scope(self.depth + 1, self.within)

    def in_place(self, **changes: Any) -> "_Scope":
        return self._replace(depth=self.depth + 1, **changes)

    def inlining(self, target: Any) -> "_Scope":
        return self._replace(within=(*self.within, id(target)), chain=(*self.chain, id(target)))


class _Simplifier:
    def __init__(self, normalizer: Normalizer, layout: _Layout) -> None:
        self._normalizer = normalizer
        self._layout = layout
        self._budget = _MAX_INLINED if layout == "inlined" else _MAX_PARTS
        self._names: dict[int, str] = {}
        self._defined: list[Any] = []

    def simplify(self, schema: Schema) -> Schema:
        root, definitions = self._subschema(schema, _Scope()), {}
        if self._layout == "cut":
            self._budget = _MAX_INLINED
        for target in self._defined:  # the list grows during the loop
            try:
                definitions[self._names[id(target)]] = self._subschema(target, _Scope().inlining(target))
            except _TooLarge:
                if self._layout != "cut":
                    raise
                definitions[self._names[id(target)]] = {}
        root = root if isinstance(root, dict) else {}
        root = root | {"$defs": definitions} if definitions else root
        return make_satisfiable(root, without_read_only=self._normalizer.without_read_only)

    def _subschema(self, schema: Any, scope: _Scope) -> Any:
        self._budget -= 1
        if self._budget < 0 or scope.depth > _MAX_DEPTH:
            raise _TooLarge
        if isinstance(schema, bool):
            return schema
        schema, tag = self._with_variants(schema if isinstance(schema, dict) else {"type": schema}, scope)
        result = normalize_keywords(schema)
        if _has_unlisted_properties(schema, scope):
            result.setdefault("additionalProperties", True)
        is_extension = ("properties" in result) + sum(map(_has_fields, result.get("allOf", ()))) > 1
        base_scope = scope.in_place(is_base=scope.is_base or is_extension)
        variant_scope = scope.in_place(is_base=False, tag=tag or scope.tag)
        for key, value in result.items():
            inner = base_scope if key == "allOf" else variant_scope if key in IN_PLACE else scope.child()
            if key in HAS_SCHEMA_LIST:
                result[key] = [self._subschema(each, inner) for each in value]
            elif key in HAS_SCHEMA:
                result[key] = self._subschema(value, inner)
            elif key in HAS_SCHEMA_MAP:
                result[key] = {name: self._property(each, inner) for name, each in value.items()}
        others = result.pop("allOf", [])
        if "$ref" in schema:
            others.append(self._resolve(schema["$ref"], scope))
        for other in others:
            result = merge(result, other)
        is_nullable = has_flag(schema, "nullable") or has_flag(schema, "x-nullable")
        return or_null(result) if is_nullable and result else result

    def _property(self, schema: Any, scope: _Scope) -> Any:
        if self._normalizer.without_read_only and has_flag(schema, "readOnly"):
            return {"readOnly": True}  # its content is never sent, so its size and errors do not count
        return self._subschema(schema, scope)

    def _resolve(self, reference: Any, scope: _Scope) -> Any:
        target = self._normalizer.references.resolve(reference)
        if scope.chain.count(id(target)) > 1:
            return True  # it extends itself, which adds nothing
        is_recurring = id(target) in scope.within and id(target) not in scope.chain
        is_wanted_here = scope.depth <= 1 or scope.chain or scope.is_base or scope.tag
        if (self._layout == "inlined" or is_wanted_here) and not is_recurring:
            return self._subschema(target, scope.in_place().inlining(target))
        if id(target) not in self._names:
            self._defined.append(target)
            stem = re.sub(r"\W", "", reference.rpartition("/")[2], flags=re.ASCII)
            self._names[id(target)] = f"{stem}_{len(self._defined)}"
        return {"$ref": f"#/$defs/{self._names[id(target)]}"}

    def _with_variants(self, schema: Schema, scope: _Scope) -> tuple[Schema, str | None]:
        """Returns the schema with its discriminator expanded into variants, and that property's name."""
        tag, references = tag_of(schema), self._normalizer.references
        lists = [schema[key] for key in _UNIONS if key in schema]
        if not all(isinstance(each, list) for each in lists):
            return schema, None
        variants = [variant for each in lists for variant in each]
        refs = [variant["$ref"] for variant in variants if isinstance(variant, dict) and "$ref" in variant]
        if any(id(references.find(ref)) in scope.chain for ref in refs):  # a base that lists this subtype
            return {k: v for k, v in schema.items() if k not in (*_UNIONS, "discriminator")}, None
        if tag and variants:
            return self._normalizer.discriminators.pin_variants(schema, tag), tag
        if tag and tag != scope.tag and not scope.is_base and self._layout != "cut":
            union = self._normalizer.discriminators.union_of_subtypes(schema, tag)
            return (union, tag) if union else (schema, None)
        return schema, None


def _has_fields(schema: Any) -> bool:
    return isinstance(schema, dict) and bool(schema.keys() & {"$ref", "properties"})


def _has_unlisted_properties(schema: Schema, scope: _Scope) -> bool:
    """Returns whether a dropped keyword allows other properties, as a base type's discriminator does."""
    is_base = tag_of(schema) not in (None, scope.tag) and not schema.keys() & _UNIONS
    is_open = schema.get("unevaluatedProperties", False) is not False
    return is_base or is_open or schema.get("x-kubernetes-preserve-unknown-fields") is True


def as_parameters(schema: Schema) -> Schema:
    """Returns an object schema without the top-level `allOf`, `anyOf` or `oneOf` that providers refuse."""
    if "object" not in schema.get("type", "object"):  # `type` is a name or a list of names
        raise Unusable("its parameters are not an object")
    root, properties = dict(schema), {}
    for variant in (variant for key in ("allOf", "anyOf", "oneOf") for variant in root.pop(key, ())):
        for name, prop in variant.get("properties", {}).items() if isinstance(variant, dict) else ():
            if prop not in properties.setdefault(name, []):
                properties[name].append(prop)
    lifted = {
        name: variants[0] if len(variants) == 1 else {"anyOf": variants}
        for name, variants in properties.items()
    }
    declared = lifted | root.get("properties", {})
    props = {name: {} if prop is True else prop for name, prop in declared.items()}
    if root.get("additionalProperties", False) is False and "patternProperties" not in root:
        props |= {name: {} for name in root.get("required", ()) if name not in props}
    return root | {"type": "object", "properties": {n: s for n, s in props.items() if s is not False}}
