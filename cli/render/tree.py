"""Draws a run's tasks as a tree. If it does not fit the screen, the least important rows are left out."""

import time
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime

from rich.console import Console, ConsoleOptions
from rich.text import Text

from ...runtime.schema import events as ev
from ...runtime.schema.events import AnyEvent
from ...runtime.schema.run_state import RunState
from ...runtime.schema.runs import CallView, TaskView
from .event_lines import call_text, gaps_of, is_human_fallback, purpose_of, remark_on, result_summary
from .terminal import count, duration, elapsed, one_line

_SPINNER = "⠋⠙⠹⠸⠼⠴⠦⠧⠇⠏"
_ICONS = {
    "pending": ("·", "dim"),
    "queued": ("○", "dim"),
    "waiting": ("‖", "yellow"),
    "unknown": ("?", "yellow"),
    "succeeded": ("✓", "green"),
    "failed": ("✗", "red"),
    "skipped": ("-", "dim"),
    "cancelled": ("✗", "yellow"),
}
# Rows with the highest rank are left out first. Plans, inspections and gaps have rank 0.
_RANKS = {"unknown": 1, "failed": 1, "running": 2, "waiting": 3, "queued": 4, "pending": 5}
_DONE = 6
_DONE_CALL = 7


@dataclass(frozen=True)
class _Remark:
    text: str
    times: int
    style: str


class Remarks:
    """Collects what `RunState` omits, such as model failures. Repeats are counted, and the latest is kept."""

    def __init__(self) -> None:
        self._by_task: dict[str | None, dict[tuple[str, str | None], _Remark]] = {}

    def apply(self, event: AnyEvent) -> None:
        if text := remark_on(event):
            known, kind = self._by_task.setdefault(event.task, {}), (event.type, event.data.get("model"))
            times = known[kind].times + 1 if kind in known else 1
            is_routine = isinstance(event, ev.ContextCompacted) and "error" not in event.data
            known[kind] = _Remark(text, times, "dim" if is_routine else "yellow")

    def on(self, task: TaskView) -> list[_Remark]:
        return list(self._by_task.get(task.id, {}).values())


@dataclass(frozen=True)
class _Row:
    item: TaskView | CallView | _Remark | str
    depth: int
    rank: tuple[int, int]
    """The rank is never below the parent's, so no row is shown without its parent."""


class TaskTree:
    """A Rich renderable of at most `height` lines. With `since`, it ends in a line of running totals."""

    def __init__(
        self, run_state: RunState, height: int, remarks: Remarks, since: datetime | None = None
    ) -> None:
        self._tasks = list(run_state.tasks.values())
        self._height = max(height, 3)
        self._since = since
        self._remarks = remarks
        plans = {(task.scope, task.round): task.id for task in self._tasks if task.role == "plan"}
        self._children: dict[str | None, list[TaskView]] = {}
        for task in self._tasks:
            plan = plans.get((task.scope, task.round)) if task.role == "execute" else None
            parent = task.parent or plan or task.outer_scope
            self._children.setdefault(parent, []).append(task)

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> Iterator[Text]:
        rows = [row for task in self._children.get(None, ()) for row in self._rows(task, 0, (0, 0))]
        room = self._height - (1 if self._since or len(rows) > self._height else 0)
        kept = set(sorted(range(len(rows)), key=lambda index: rows[index].rank)[:room])
        shown = [row for index, row in enumerate(rows) if index in kept]
        lines = [
            Text.assemble((guide, "dim"), _text(row.item))
            for guide, row in zip(_guides(shown), shown, strict=True)
        ]
        if self._since or len(shown) < len(rows):
            lines.append(Text(self._totals(len(rows) - len(shown)), "dim"))
        for line in lines:
            line.truncate(options.max_width, overflow="ellipsis")
            yield line

    def _rows(self, task: TaskView, depth: int, floor: tuple[int, int]) -> Iterator[_Row]:
        rank = max(floor, _rank(task))
        yield _Row(task, depth, rank)
        for remark in self._remarks.on(task):
            yield _Row(remark, depth + 1, (_DONE_CALL if remark.style == "dim" else _DONE, -task.round))
        for call in task.calls:
            is_open = call.status in ("running", "queued", "waiting", "unknown")
            yield _Row(call, depth + 1, rank if is_open else (_DONE_CALL, -task.round))
        yield from (_Row(gap, depth + 1, rank) for gap in map(str, gaps_of(task)))
        for child in self._children.get(task.id, ()):
            yield from self._rows(child, depth + 1, rank)

    def _totals(self, hidden: int) -> str:
        statuses = Counter(task.status for task in self._tasks)
        parts = [duration(elapsed(self._since, None))] if self._since else []
        parts.append(", ".join(f"{number} {status}" for status, number in sorted(statuses.items())))
        return " · ".join([*parts, f"{count(hidden, 'row')} not shown"] if hidden else parts)


def _rank(task: TaskView) -> tuple[int, int]:
    """Ranks a task by its status, and then by its round, so that a replan's tasks outlast older ones."""
    if task.role != "execute":
        return 0, 0
    is_held_up = task.status == "running" and task.calls and task.calls[-1].status == "queued"
    return _RANKS.get("queued" if is_held_up else task.status, _DONE), -task.round


def _guides(rows: list[_Row]) -> list[str]:
    """Returns each row's tree lines. They depend on the rows below, so they are built from the bottom up."""
    guides: list[str] = []
    continued: set[int] = set()
    for row in reversed(rows):
        trunk = "".join("│  " if depth in continued else "   " for depth in range(1, row.depth))
        guides.append(trunk + ("├─ " if row.depth in continued else "└─ ") if row.depth else "")
        continued = {depth for depth in continued if depth < row.depth} | {row.depth}
    return guides[::-1]


def _text(item: TaskView | CallView | _Remark | str) -> Text:
    if isinstance(item, _Remark):
        return Text((f"{item.times} times: " if item.times > 1 else "") + item.text, item.style)
    if isinstance(item, str):
        return Text(f"gap: {one_line(item, 300)}", "yellow")
    spinner = (_SPINNER[int(time.monotonic() * 10) % len(_SPINNER)], "cyan")
    icon = _ICONS.get(item.status, spinner)
    took = f" {duration(elapsed(item.started_at, item.finished_at))}" if item.started_at else ""
    if isinstance(item, TaskView):
        name = (item.id, "dim strike" if item.superseded else "bold")
        icon = ("!", "yellow") if gaps_of(item) else icon
        note = result_summary(item) or purpose_of(item)
    elif is_human_fallback(item):
        name = ("a person, in the model's place", "")
        note = one_line(item.error.message if item.error else item.result or "waits for a reply")
    else:
        progress = item.progress if item.status == "running" else None
        progress = "waits for a person" if item.status == "waiting" else progress
        note = one_line(item.error.message if item.error else progress or "")
        name = (call_text(item, 30 if note else 60), "")
    note_style = "red" if item.status == "failed" else "dim"
    return Text.assemble(icon, " ", name, (took, "dim"), "  ", (note, note_style))
