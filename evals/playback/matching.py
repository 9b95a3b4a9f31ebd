"""Finds what a case recorded for a call, by what the call is and not by when it comes."""

from collections import defaultdict
from typing import Any, Generic, TypeVar

from ...control_plane.versions.blueprint import Blueprint
from ...runtime.journal import call_identity
from ...runtime.schema.questions import ask_user
from ...tools.definition import Tool

T = TypeVar("T")


def identity_of(blueprint: Blueprint, agent: str, tool: str, args: Any) -> str:
    """The same however the arguments are spelled. A question or a sub-agent's task is free text."""
    callee = blueprint.agents[agent].tools.get(tool) if agent in blueprint.agents else None
    if callee and (not isinstance(callee, Tool) or callee.function is ask_user):
        return tool
    return f"{tool}({call_identity.identity_of(callee, args)})"


class Recordings(Generic[T]):
    def __init__(self) -> None:
        self._found: defaultdict[str, defaultdict[str, list[T]]] = defaultdict(lambda: defaultdict(list))

    def add(self, task: str, identity: str, recording: T) -> None:
        self._found[identity][task].append(recording)

    def take(self, task: str, identity: str) -> T | None:
        """The task's own, or else any task's, since a live Planner names its own. The last one repeats."""
        if not (by_task := self._found.get(identity)):
            return None
        left = by_task.get(task) or next(iter(by_task.values()))
        return left.pop(0) if len(left) > 1 else left[0]
