"""Decides which images and PDFs go with a task's first message, and whether its model must see them."""

import json
from collections.abc import Iterable, Sequence
from typing import Any

from ..runtime.agent import Agent, reachable_from
from ..runtime.context.session_history import files_named_in
from ..runtime.context.task_config import TaskFiles
from ..runtime.schema.commands import Submission
from ..runtime.schema.runs import TaskSpec
from ..tools.definition import Tool
from ..tools.files import FILE_ID, FILE_ID_HINT
from ..tools.formats import may_be_visual
from ..tools.results import to_text


def files_for(
    spec: TaskSpec, start: TaskSpec | None, submission: Submission, from_results: Sequence[str]
) -> TaskFiles:
    """Returns the files that the task's instruction names, or else those of the goal that it works for.

    `start` is the first task of the workflow's child that the task works for, if there is one.
    """
    if spec.condenses:
        return TaskFiles()
    said_before = {id for said in submission.history for id in files_named_in(said, submission.files)}
    visual = {file["id"]: may_be_visual(file["media_type"]) for file in submission.files}
    current = [
        file["id"] for file in submission.files if not (file.get("earlier") or file["id"] in said_before)
    ]
    named = _ids_in(spec.instruction, spec.input)
    if not (named or spec.is_item):  # an item that got all of a map's files would cost the square
        named = (start and _ids_in(start.instruction, start.input)) or current
    named = [id for id in named if visual.get(id, True)]
    shown = tuple(dict.fromkeys([*named, *from_results]))
    return TaskFiles(shown, given=tuple(id for id in named if id in visual))


def can_use_files(agents: Iterable[Agent]) -> bool:
    """Returns whether a file could be meant for something other than the eyes of these agents' models."""
    return any(map(_uses_files, (each for agent in agents for each in reachable_from(agent))))


def _uses_files(agent: Agent) -> bool:
    tools = (each for each in agent.tools.values() if isinstance(each, Tool))
    return (
        bool(agent.instructions_function)
        or has_file(agent.output.reply_schema)
        or any(map(_opens_files, tools))
    )


def has_file(schema: Any) -> bool:
    return FILE_ID_HINT in json.dumps(schema)


def _opens_files(tool: Tool) -> bool:
    """A tool reaches a file through a parameter or its context. Triga's own make nothing of an image."""
    module = getattr(tool.function, "__module__", None) or ""
    if not tool.source and module.startswith(("triga.runtime.", "triga.tools.")):
        return False
    return bool(getattr(tool.signature, "context_name", None)) or has_file(tool.signature.schema)


def _ids_in(instruction: str, input: Any) -> list[str]:
    return FILE_ID.findall(f"{instruction} {to_text(input)}")
