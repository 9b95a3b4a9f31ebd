"""The base of the classes that write one API's requests."""

import re
from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any, ClassVar

from ...schema.messages import Request, ToolSpec
from ..endpoint import Endpoint
from ..schemas import portable_name, tool_parameters
from .reader import ReplyReader

# Reasoning models take no temperature. A value out of range is the author's mistake, and stays an error.
NO_TEMPERATURE = re.compile(
    r"(unsupported|unknown) (parameter|value)\W+temperature"
    r"|temperature.{0,60}(not support|deprecated|removed|not permitted|only be set to 1)",
    re.IGNORECASE,
)


class Dialect(ABC):
    """Translates requests into the format of one API. It does no I/O."""

    path: ClassVar[str]
    reader: ClassVar[type[ReplyReader]]
    optional_fields: ClassVar[Mapping[str, re.Pattern[str]]]
    """The fields that a request can do without, each with the pattern of an error that rejects it."""

    def __init__(self, endpoint: Endpoint) -> None:
        self._endpoint = endpoint

    def headers(self, key: str) -> dict[str, str]:
        return {"authorization": f"Bearer {key}"} if key else {}

    @abstractmethod
    def body(self, request: Request) -> dict[str, Any]: ...

    def amend(self, body: dict[str, Any], error_text: str) -> dict[str, Any] | None:
        """Returns the body changed to avoid the server's error, if possible. No change is offered twice."""
        for field, pattern in self.optional_fields.items():
            if field in body and pattern.search(error_text):
                return {key: value for key, value in body.items() if key != field}
        return None


def openai_function(tool: ToolSpec) -> dict[str, Any]:
    parameters = tool_parameters(tool.parameters)
    return {"name": portable_name(tool.name), "description": tool.description, "parameters": parameters}
