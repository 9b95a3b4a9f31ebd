"""Finds the event in which a workflow planned a call, for a tool that needs more of it than its arguments."""

from dataclasses import dataclass, field
from typing import Any

from ...utils.recent_cache import RecentCache
from ..schema import events as ev
from ..schema.commands import ClaimedCall
from ..store.store import Store


@dataclass
class _Index:
    """Where a run's open steps are in its journal, so that no call reads all of that again."""

    through: int = 0
    places: dict[tuple[str | None, str], int] = field(default_factory=dict)


_indexes = RecentCache[_Index](1000)


async def planned_call(store: Store, claim: ClaimedCall) -> dict[str, Any] | None:
    """Returns the data of the call's `CallPlanned` event, or None if the call has ended meanwhile."""
    key = claim.task_id, claim.call_id
    # An index is only a hint, since a restore from a backup gives the same numbers to other events.
    for index in filter(None, (_indexes.get(claim.run_id), _Index())):
        if key in index.places:
            event = (await store.reader.events(claim.run_id, index.places[key] - 1))[:1]
            if event and _key_of(event[0]) == key:
                return dict(event[0].data)
            continue
        _indexes.put(claim.run_id, index, 1)
        async for event in store.reader.each_event(claim.run_id, index.through):
            index.through = max(index.through, event.seq or 0)
            if isinstance(event, ev.ToolFinished):
                index.places.pop((event.task, event.data["call"]), None)
            elif found := _key_of(event):
                index.places[found] = event.seq or 0
                if found == key:
                    return dict(event.data)
    return None


def _key_of(event: ev.AnyEvent) -> tuple[str | None, str] | None:
    has_context = isinstance(event, ev.CallPlanned) and "context" in event.data
    return (event.task, event.data.get("call", "")) if has_context else None
