"""Refuses a query that its route would ignore a part of, such as a misspelt filter."""

from collections.abc import Iterator, Mapping
from typing import Any, get_origin

from fastapi.dependencies.models import Dependant
from pydantic import BaseModel
from starlette.requests import HTTPConnection

from ..errors import RequestError


async def check_query(connection: HTTPConnection) -> None:
    """A dependency of every route. One that FastAPI does not describe takes no parameter."""
    if not (query := connection.query_params):
        return
    dependant = getattr(connection.scope.get("route"), "dependant", None)
    known = dict(_parameters_of(dependant)) if dependant else {}
    for name in query:
        if name not in known:
            raise RequestError(f"This route has no query parameter {name!r:.80}. {_offered(known)}")
        if len(query.getlist(name)) > 1 and get_origin(known[name]) is not list:
            raise RequestError(f"The query parameter {name!r} takes one value. Give it once.")


def _parameters_of(dependant: Dependant) -> Iterator[tuple[str, Any]]:
    """The name and type of each."""
    for parameter in dependant.query_params:
        kind = parameter.field_info.annotation
        if get_origin(kind) is None and isinstance(kind, type) and issubclass(kind, BaseModel):
            yield from ((field.alias or name, field.annotation) for name, field in kind.model_fields.items())
        else:
            yield parameter.alias, kind
    for dependency in dependant.dependencies:
        yield from _parameters_of(dependency)


def _offered(known: Mapping[str, Any]) -> str:
    return f"It has: {', '.join(sorted(known))}." if known else "It takes none."
