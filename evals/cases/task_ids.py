"""Gives the tasks under a workflow the IDs that a case knows them by.

A child's own ID holds the number of its step, which depends on timing and on every earlier step. In a case,
the children of one name are numbered from 1 instead.
"""

from collections import Counter
from collections.abc import Iterable, Mapping
from typing import Any

from ...runtime.schema import events as ev
from ...runtime.schema.events import AnyEvent

_ID_FIELDS = ("id", "parent", "scope", "continues", "undoes")


class TaskIds:
    """The case's ID for each task of one run."""

    def __init__(self) -> None:
        self._ids: dict[str, str] = {}
        self._children = Counter[str]()

    def of(self, task: str) -> str:
        return self._ids.get(task, task)

    def add(self, spec: Mapping[str, Any]) -> None:
        if spec.get("entry") and spec.get("parent"):
            name = f"{self.of(spec['parent'])}.{spec['entry']}"
            self._children[name] += 1
            self._ids[spec["id"]] = f"{name}.{self._children[name]}"
        elif scope := spec.get("undoes") or spec.get("scope"):
            self._ids[spec["id"]] = spec["id"].replace(scope, self.of(scope), 1)


def with_case_task_ids(journal: Iterable[AnyEvent]) -> list[AnyEvent]:
    ids, renamed = TaskIds(), []
    for event in journal:
        changes: dict[str, Any] = {}
        if isinstance(event, ev.TaskCreated):
            ids.add(spec := event.data)
            changes["data"] = spec | {name: ids.of(spec[name]) for name in _ID_FIELDS if spec.get(name)}
        if event.task and ids.of(event.task) != event.task:
            changes["task"] = ids.of(event.task)
        renamed.append(event.model_copy(update=changes) if changes else event)
    return renamed
