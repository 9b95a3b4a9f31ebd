"""Matches a call to its recording by tool and arguments, regardless of order."""

from collections import defaultdict
from typing import Any, Generic, TypeVar

from ...control_plane.versions.blueprint import Blueprint
from ...runtime.journal import call_identity
from ...runtime.schema.questions import ask_user
from ...tools.definition import Tool

T = TypeVar("T")


def identity_of(blueprint: Blueprint, agent: str, tool: str, args: Any) -> str:
    """Returns a call's normalised identity. Questions and sub-agent tasks are free text, so match by name."""
    callee = blueprint.agents[agent].tools.get(tool) if agent in blueprint.agents else None
    if callee and (not isinstance(callee, Tool) or callee.function is ask_user):
        return tool
    if not callee and tool in free_text_steps(blueprint):
        return tool
    return f"{tool}({call_identity.identity_of(callee, args)})"


def free_text_steps(blueprint: Blueprint) -> set[str]:
    """Returns the names of the steps by which workflows ask a person or start a child."""
    return {ask_user.__name__, *(child.name for each in blueprint.workflows for child in each.children)}


class Recordings(Generic[T]):
    """Queues of recorded values, by call identity and task."""

    def __init__(self) -> None:
        self._queues: defaultdict[str, defaultdict[str, list[T]]] = defaultdict(lambda: defaultdict(list))

    def add(self, task: str, identity: str, recording: T) -> None:
        self._queues[identity][task].append(recording)

    def take(self, task: str, identity: str) -> T | None:
        """Pops the task's next recording, or another task's, since a live Planner chooses its own task IDs.

        The last recording is never removed, so it also answers any further calls.
        """
        by_task = self._queues.get(identity)
        if not by_task:
            return None
        left = by_task.get(task) or next(iter(by_task.values()))
        return left.pop(0) if len(left) > 1 else left[0]
