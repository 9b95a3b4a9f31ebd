"""Others' JSON schemas, of any draft or of OpenAPI, as plain and self-contained ones of draft 2020-12."""

import contextlib
import re
from typing import Any, Literal, NamedTuple

from .conform import Schema
from .discriminators import Discriminators, tag_of
from .keywords import OF_LIST, OF_NAMED, OF_ONE, OF_THE_SAME_VALUE, has_flag, mended
from .merging import both, or_null, satisfiable
from .references import References
from .references import Unusable as Unusable

_MOST_INLINED = 1_000
_MOST_PARTS = 10_000
_MAX_DEPTH = 64
_CHOICES = ("oneOf", "anyOf")

_Layout = Literal["inlined", "defined", "cut"]


class _TooLarge(Unusable):
    def __init__(self) -> None:
        super().__init__(f"its schema has over {_MOST_PARTS:,} parts, or nests over {_MAX_DEPTH} deep")


class Schemas:
    """Those of one document, which is the `root` of their references."""

    def __init__(self, root: Any, *, without_read_only: bool = False) -> None:
        self.references = References(root)
        self.discriminators = Discriminators(self.references)
        self.without_read_only = without_read_only

    def simplified(self, schema: Schema) -> Schema:
        """References are inlined. Those that recur, or all if there are too many, go to `$defs`.

        If there are too many even for that, only the nearest are kept, and the others take any value.
        """
        for layout in ("inlined", "defined"):
            with contextlib.suppress(_TooLarge):
                return _Simplifier(self, layout).whole(schema)
        return _Simplifier(self, "cut").whole(schema)


def simplified(schema: Schema, root: Any) -> Schema:
    """The schema of a tool's parameters, for which some servers give only the properties."""
    is_bare = all(isinstance(each, dict) and isinstance(each.get("type"), str) for each in schema.values())
    if schema and is_bare and not schema.keys() & (OF_ONE | OF_NAMED):
        schema = {"properties": schema}
    return Schemas(root).simplified(schema)


class _Place(NamedTuple):
    depth: int = 0
    within: tuple[int, ...] = ()
    """The `id` of each target that is being inlined."""
    chain: tuple[int, ...] = ()
    """Those of them that describe this same value."""
    is_base: bool = False
    """The schema is being extended."""
    tag: str | None = None
    """The property by which a discriminator has picked this form."""

    def inside(self) -> "_Place":
        return _Place(self.depth + 1, self.within)

    def beside(self, **changes: Any) -> "_Place":
        return self._replace(depth=self.depth + 1, **changes)

    def at(self, target: Any) -> "_Place":
        return self._replace(within=(*self.within, id(target)), chain=(*self.chain, id(target)))


class _Simplifier:
    def __init__(self, schemas: Schemas, layout: _Layout) -> None:
        self._schemas = schemas
        self._layout = layout
        self._room = _MOST_INLINED if layout == "inlined" else _MOST_PARTS
        self._names: dict[int, str] = {}
        self._defined: list[Any] = []

    def whole(self, schema: Schema) -> Schema:
        whole, definitions = self._part(schema, _Place()), {}
        if self._layout == "cut":
            self._room = _MOST_INLINED
        for target in self._defined:  # which grows meanwhile
            try:
                definitions[self._names[id(target)]] = self._part(target, _Place().at(target))
            except _TooLarge:
                if self._layout != "cut":
                    raise
                definitions[self._names[id(target)]] = {}
        whole = whole if isinstance(whole, dict) else {}
        whole = whole | {"$defs": definitions} if definitions else whole
        return satisfiable(whole, without_read_only=self._schemas.without_read_only)

    def _part(self, schema: Any, place: _Place) -> Any:
        self._room -= 1
        if self._room < 0 or place.depth > _MAX_DEPTH:
            raise _TooLarge
        if isinstance(schema, bool):
            return schema
        schema, tag = self._with_forms(schema if isinstance(schema, dict) else {"type": schema}, place)
        part = mended(schema)
        if _has_unlisted_properties(schema, place):
            part.setdefault("additionalProperties", True)
        is_extension = ("properties" in part) + sum(map(_has_fields, part.get("allOf", ()))) > 1
        of_bases = place.beside(is_base=place.is_base or is_extension)
        of_forms = place.beside(is_base=False, tag=tag or place.tag)
        for key, value in part.items():
            there = of_bases if key == "allOf" else of_forms if key in OF_THE_SAME_VALUE else place.inside()
            if key in OF_LIST:
                part[key] = [self._part(each, there) for each in value]
            elif key in OF_ONE:
                part[key] = self._part(value, there)
            elif key in OF_NAMED:
                part[key] = {name: self._field(each, there) for name, each in value.items()}
        others = part.pop("allOf", [])
        if "$ref" in schema:
            others.append(self._referred(schema["$ref"], place))
        for other in others:
            part = both(part, other)
        is_nullable = has_flag(schema, "nullable") or has_flag(schema, "x-nullable")
        return or_null(part) if is_nullable and part else part

    def _field(self, schema: Any, place: _Place) -> Any:
        if self._schemas.without_read_only and has_flag(schema, "readOnly"):
            return {"readOnly": True}  # what it holds takes no room, and cannot be at fault
        return self._part(schema, place)

    def _referred(self, reference: Any, place: _Place) -> Any:
        target = self._schemas.references.target(reference)
        if place.chain.count(id(target)) > 1:
            return True  # it extends itself, which adds nothing
        is_recurring = id(target) in place.within and id(target) not in place.chain
        is_wanted_here = place.depth <= 1 or place.chain or place.is_base or place.tag
        if (self._layout == "inlined" or is_wanted_here) and not is_recurring:
            return self._part(target, place.beside().at(target))
        if id(target) not in self._names:
            self._defined.append(target)
            stem = re.sub(r"\W", "", reference.rpartition("/")[2], flags=re.ASCII)
            self._names[id(target)] = f"{stem}_{len(self._defined)}"
        return {"$ref": f"#/$defs/{self._names[id(target)]}"}

    def _with_forms(self, schema: Schema, place: _Place) -> tuple[Schema, str | None]:
        """The schema with the choice that its discriminator stands for, and the property that decides it."""
        tag, references = tag_of(schema), self._schemas.references
        lists = [schema[key] for key in _CHOICES if key in schema]
        if not all(isinstance(each, list) for each in lists):
            return schema, None
        forms = [form for each in lists for form in each]
        targets = (
            references.find(form["$ref"]) for form in forms if isinstance(form, dict) and "$ref" in form
        )
        if any(id(target) in place.chain for target in targets):  # a base that lists the subtype at hand
            return {
                key: value for key, value in schema.items() if key not in (*_CHOICES, "discriminator")
            }, None
        if tag and forms:
            return self._schemas.discriminators.among_forms(schema, tag), tag
        if tag and tag != place.tag and not place.is_base and self._layout != "cut":
            choice = self._schemas.discriminators.among_subtypes(schema, tag)
            return (choice, tag) if choice else (schema, None)
        return schema, None


def _has_fields(schema: Any) -> bool:
    return isinstance(schema, dict) and bool(schema.keys() & {"$ref", "properties"})


def _has_unlisted_properties(schema: Schema, place: _Place) -> bool:
    """Whether it says so with a keyword that is not kept, as a base type does that has subtypes."""
    is_base = tag_of(schema) not in (None, place.tag) and not schema.keys() & _CHOICES
    is_open = schema.get("unevaluatedProperties", False) is not False
    return is_base or is_open or schema.get("x-kubernetes-preserve-unknown-fields") is True


def as_parameters(schema: Schema) -> Schema:
    """An object with no choice of forms at its root, which some providers refuse."""
    if "object" not in schema.get("type", "object"):  # one name, or a list of them
        raise Unusable("its parameters are not an object")
    root, properties = dict(schema), {}
    for form in (form for key in ("allOf", "anyOf", "oneOf") for form in root.pop(key, ())):
        for name, shape in form.get("properties", {}).items() if isinstance(form, dict) else ():
            if shape not in properties.setdefault(name, []):
                properties[name].append(shape)
    lifted = {name: forms[0] if len(forms) == 1 else {"anyOf": forms} for name, forms in properties.items()}
    shapes = {
        name: {} if shape is True else shape for name, shape in (lifted | root.get("properties", {})).items()
    }
    if root.get("additionalProperties", False) is False and "patternProperties" not in root:
        shapes |= {name: {} for name in root.get("required", ()) if name not in shapes}
    return root | {"type": "object", "properties": {n: s for n, s in shapes.items() if s is not False}}
