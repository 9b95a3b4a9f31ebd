"""An agent's skills, and the `read_skill` tool with which its model reads them.

The process that starts an app reads each folder once, and its workers are sent the result. So a run keeps
the skills of its version, and no path that a model gives ever reaches a file system.
"""

import os
import posixpath
from collections.abc import Iterable, Mapping
from contextvars import ContextVar
from pathlib import Path
from typing import Annotated, Any

from ..errors import DefinitionError, ToolError
from ..tools.arguments.signature import Signature
from ..tools.definition import Options, Tool
from .skill_files import SKILL_FILE, Skill, read_skills

READ_SKILL = "read_skill"

SkillsByAgent = dict[str, list[Skill]]

shipped_skills: ContextVar[Mapping[str, list[Skill]] | None] = ContextVar("shipped_skills", default=None)
"""The skills that came with the app that is being loaded, by the name of their agent."""

_DESCRIPTION = """\
Read a skill: instructions for one kind of task. If a skill below fits your task, read it first and follow \
it. Read it again if its text has left the conversation. Its scripts can be read, but not run.

The skills:"""
_HEADING = "[The skill "
_MOST_LISTED = 100


def load_skills(agent: str, folder: str | os.PathLike[str], defined_in: str) -> list[Skill]:
    """Returns an agent's skills. A relative folder lies beside `defined_in`, or else in the current one."""
    if (shipped := shipped_skills.get()) is not None:
        return shipped.get(agent, [])
    if not os.fspath(folder):
        raise DefinitionError(f"Agent {agent!r}: skills is empty. Name a folder, or pass None.")
    given = Path(folder).expanduser()
    given = given.parent if given.name.lower() == SKILL_FILE.lower() else given
    places = dict.fromkeys([Path(defined_in).absolute().parent / given, given.absolute()])
    if not (found := next(filter(Path.is_dir, places), None)):
        tried = " or ".join(map(str, places))
        raise DefinitionError(f"Agent {agent!r}: skills must name a folder, and there is none at {tried}.")
    return read_skills(found)


def skill_tool(skills: list[Skill]) -> Tool:
    """Returns `read_skill`, whose description lists the skills."""
    function = _SkillReader(skills).read_skill
    signature = Signature(READ_SKILL, function, "")
    signature.description = "\n".join([_DESCRIPTION, *(f"- {s.name}: {s.description}" for s in skills)])
    # It polls, or the fuse on repeats would keep a long task from reading again what compaction has cut.
    return Tool(READ_SKILL, function, Options(effect="read", polls=True), signature)


def is_skill_text(result: Any) -> bool:
    """Returns whether a recorded result is one that Triga's `read_skill` gave."""
    return isinstance(result, str) and result.startswith(_HEADING)


class _SkillReader:
    def __init__(self, skills: list[Skill]) -> None:
        self._skills = {skill.name: skill for skill in skills}

    def read_skill(
        self,
        name: Annotated[str, "The skill's name"],
        file: Annotated[str, "The path of another of its files, to read in place of its instructions"] = "",
    ) -> str:
        if not (skill := self._skills.get(name.strip())):
            raise ToolError(f"There is no skill {name!r:.80}. You have: {_listed(self._skills)}.")
        # Skills link to their files as Markdown does, and some are written on Windows.
        path = posixpath.normpath(file.strip().replace("\\", "/"))
        path = path if path in skill.files else path.partition("#")[0]
        if path in skill.files:
            return f"{_HEADING}{skill.name}, file {path}]\n{skill.files[path]}"
        if path.lower() in (".", SKILL_FILE.lower()):
            files = f"\n\n[To read another of its files, give file=: {_listed(skill.files)}]"
            return f"{_HEADING}{skill.name}]\n{skill.instructions}{files if skill.files else ''}"
        if path in skill.unreadable:
            raise ToolError(f"{path} cannot be read: it {skill.unreadable[path]}")
        raise ToolError(f"The skill {skill.name} has no file {file!r:.200}. It has: {_listed(skill.files)}.")


def _listed(names: Iterable[str]) -> str:
    names = list(names)
    more = f", and {len(names) - _MOST_LISTED} more" if len(names) > _MOST_LISTED else ""
    return (", ".join(names[:_MOST_LISTED]) or "none") + more
