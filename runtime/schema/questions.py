"""A task's question to a person. The task is parked until the reply, and holds no worker."""

from dataclasses import dataclass

from ...errors import ToolError
from ...tools.definition import tool


@dataclass(frozen=True)
class Question:
    tool: str
    text: str


@tool(effect="read")
def ask_user(question: str) -> str:
    """Ask the user a question, and wait for the reply. Use it only for what you cannot find out yourself."""
    raise ToolError("ask_user is answered by a person. List it in an Agent's tools; do not call it.")
