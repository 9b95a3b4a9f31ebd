"""Turns a function's parameters into a JSON schema, and a model's arguments into Python values."""

import inspect
import typing
from collections.abc import Callable
from functools import cached_property
from types import SimpleNamespace
from typing import Annotated, Any

from pydantic import BaseModel, ConfigDict, Field, PydanticUserError, TypeAdapter, create_model
from pydantic_core import SchemaValidator

from ...errors import DefinitionError
from ..checks import place_of
from ..context import Context
from ..files import FileStore
from .binding import bind
from .schema import UNUSABLE_TYPE, schema_of
from .validators import forbidding_extra_keys


class Signature:
    def __init__(self, name: str, function: Callable[..., Any], docstring: str, kind: str = "Tool") -> None:
        """`kind` is "Tool", or "Workflow" for a function whose first parameter is no argument."""
        self._where = f"{kind} {name!r} ({place_of(function)})"
        self.context_name: str | None = None
        self._fields: dict[str, tuple[Any, Any]] = {}
        parameters, hints = self._inspect(function)
        for parameter in parameters[kind == "Workflow" :]:
            self._add_parameter(parameter, hints)
        self.description, descriptions = _read_docstring(docstring)
        try:
            self.schema = schema_of(TypeAdapter(self._model))
        except UNUSABLE_TYPE as error:
            culprit = next((name for name, (hint, _) in self._fields.items() if not _is_json(hint)), "?")
            raise DefinitionError(
                f"{self._where}: a model cannot send parameter {culprit!r} as JSON. Use plain types, "
                "dataclasses or pydantic models, and get anything else from ctx.deps."
                + _pydantic_reason(error)
            ) from error
        for field, schema in self.schema.get("properties", {}).items():
            if field in descriptions:
                schema["description"] = descriptions[field]

    @property
    def names(self) -> list[str]:
        return list(self._fields)

    def bind(self, arguments: dict[str, Any], files: FileStore) -> dict[str, Any]:
        """Returns the arguments as Python values. Raises `ToolError`, worded for the model, if invalid."""
        return self.repair_and_bind(arguments, files)[1]

    def repair_and_bind(
        self, arguments: dict[str, Any], files: FileStore
    ) -> tuple[dict[str, Any], dict[str, Any]]:
        """Returns the arguments both as repaired JSON and as Python values."""
        repaired, bound = bind(self._validator, self.schema, arguments, files)
        return repaired, {name: getattr(bound, f"field{index}") for index, name in enumerate(self._fields)}

    def keywords(self, repaired: dict[str, Any], values: dict[str, Any], context: Context) -> dict[str, Any]:
        """Returns the keyword arguments to call the function with."""
        return {**values, self.context_name: context} if self.context_name else values

    @cached_property
    def _model(self) -> type[BaseModel]:
        # Aliases let a parameter have a name that pydantic reserves, such as `schema`.
        fields: dict[str, Any] = {
            f"field{index}": (Annotated[hint, Field(alias=name)], default)
            for index, (name, (hint, default)) in enumerate(self._fields.items())
        }
        return create_model("Arguments", __config__=ConfigDict(extra="forbid"), **fields)

    @cached_property
    def _validator(self) -> SchemaValidator:
        return forbidding_extra_keys(self._model.__pydantic_core_schema__)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name not in ("_model", "_validator")}

    def _inspect(self, function: Callable[..., Any]) -> tuple[list[inspect.Parameter], dict[str, Any]]:
        """Returns the parameters and their types. The return type is skipped: it may be typing-only."""
        try:
            parameters = list(inspect.signature(function).parameters.values())
            given = {each.name: each.annotation for each in parameters if each.annotation is not each.empty}
            names = getattr(inspect.unwrap(function), "__globals__", {})
            holder = SimpleNamespace(__annotations__=given)
            return parameters, typing.get_type_hints(holder, names, include_extras=True)
        except (NameError, AttributeError, SyntaxError, TypeError, ValueError) as error:
            raise DefinitionError(
                f"{self._where}: its annotations cannot be read ({error}). "
                "Define or import each type at the top of its module."
            ) from error

    def _add_parameter(self, parameter: inspect.Parameter, hints: dict[str, Any]) -> None:
        name, where = parameter.name, self._where
        if parameter.kind not in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY):
            raise DefinitionError(f"{where}: a model passes arguments by name, so {parameter} cannot work.")
        if name == "self" and name not in hints:
            raise DefinitionError(f"{where} is a method. Pass it on an instance, or pass the instance.")
        if name not in hints:
            raise DefinitionError(f"{where}: parameter {name!r} has no type. Annotate it: `{name}: str`.")
        hint = hints[name]
        bare, *metadata = typing.get_args(hint) if typing.get_origin(hint) is Annotated else [hint]
        if bare in (Context, Context | None):
            self.context_name = name
            return
        if description := next((each for each in metadata if isinstance(each, str)), None):
            hint = Annotated[hint, Field(description=description)]
        self._fields[name] = hint, ... if parameter.default is parameter.empty else parameter.default


def _pydantic_reason(error: Exception) -> str:
    """Returns pydantic's reason, except its advice on unknown types, which would mislead a tool's author."""
    if getattr(error, "code", None) == "schema-for-unknown-type":
        return ""
    cause = error.message if isinstance(error, PydanticUserError) else str(error).rpartition("\n")[2]
    return f" {cause:.150}"


def _is_json(hint: Any) -> bool:
    try:
        TypeAdapter(hint).json_schema()
    except UNUSABLE_TYPE:
        return False
    return True


def _read_docstring(text: str) -> tuple[str, dict[str, str]]:
    """Returns the description of a tool and of each parameter, from Google, NumPy or Sphinx style."""
    if "\n" not in text:
        return text, {}
    import griffe  # slow to import, and most docstrings are one line

    for style in ("google", "numpy", "sphinx"):
        sections = griffe.Docstring(text).parse(style, warnings=False)
        descriptions = {
            parameter.name: parameter.description
            for section in sections
            if isinstance(section, griffe.DocstringSectionParameters)
            for parameter in section.value
        }
        if descriptions:
            return "\n\n".join(filter(None, map(_section_text, sections))), descriptions
    return text, {}


def _section_text(section: Any) -> str:
    """Returns a section's text for the model. Exceptions and code examples are only for programmers."""
    match section.kind.value:
        case "text":
            return section.value
        case "admonition":
            return f"{section.title}: {section.value.description}"
        case "returns":
            return "Returns: " + " ".join(item.description for item in section.value)
    return ""
