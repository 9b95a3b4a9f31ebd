"""Rejects query parameters that a route would silently ignore, such as a misspelt filter."""

from collections.abc import Iterator
from typing import Any, get_origin

from fastapi.dependencies.models import Dependant
from pydantic import BaseModel
from starlette.requests import HTTPConnection

from ..errors import RequestError


async def check_query(connection: HTTPConnection) -> None:
    """Rejects unknown and repeated parameters. A route that FastAPI does not describe accepts none."""
    query = connection.query_params
    if not query:
        return
    dependant = getattr(connection.scope.get("route"), "dependant", None)
    known = dict(_parameters_of(dependant)) if dependant else {}
    for name in query:
        if name not in known:
            hint = f"It has: {', '.join(sorted(known))}." if known else "It takes none."
            raise RequestError(f"This route has no query parameter {name!r:.80}. {hint}")
        if len(query.getlist(name)) > 1 and get_origin(known[name]) is not list:
            raise RequestError(f"The query parameter {name!r} takes one value. Give it once.")


def _parameters_of(dependant: Dependant) -> Iterator[tuple[str, Any]]:
    """Yields the name and type of each query parameter of a route and of its dependencies."""
    for parameter in dependant.query_params:
        kind = parameter.field_info.annotation
        if get_origin(kind) is None and isinstance(kind, type) and issubclass(kind, BaseModel):
            yield from ((field.alias or name, field.annotation) for name, field in kind.model_fields.items())
        else:
            yield parameter.alias, kind
    for dependency in dependant.dependencies:
        yield from _parameters_of(dependency)
