"""Decides whether a history that its caller kept brings untrusted text back."""

import contextlib
import re
from collections.abc import Iterator, Sequence

from ..errors import NotFound
from ..runtime.schema import events as ev
from ..runtime.schema.events import AnyEvent
from ..runtime.schema.run_filter import RunFilter
from ..runtime.schema.runs import Said
from ..runtime.store.redis.run_control import title_of
from ..runtime.store.store import Store
from ..tools.identity import Identity, own_key
from ..tools.results import to_text
from .requests import TO_THE_INBOX, WAITING_AT_END

_SOURCE = "an earlier answer in the history"
_PAGE, _MOST_PAGES, _MOST_CANDIDATES = 100, 10, 5
_MOST_QUOTED, _SHORTEST_QUOTE = 20, 16
_BLANK_LINE = re.compile(r"\n\s*\n")


async def taint_of_history(store: Store, caller: Identity, history: Sequence[Said]) -> str | None:
    """A user none of whose runs was ever marked has nothing untrusted to bring back."""
    if not await store.sessions.was_ever_tainted(own_key(caller)):
        return None
    is_clean = await _has_clean_answers(store, caller, history)
    return None if is_clean and not await _quotes_a_tainted_run(store, caller, history) else _SOURCE


async def _quotes_a_tainted_run(store: Store, caller: Identity, history: Sequence[Said]) -> bool:
    """A client that compacts a chat sends a summary, which a marked run wrote, as a system message."""
    told = " ".join(word for each in history if each.role == "user" for word in each.text.split())
    runs = (await store.lister.runs(None, _PAGE, RunFilter(owner=own_key(caller)))).items
    for run in [run for run in runs if run.untrusted][:_MOST_QUOTED]:
        with contextlib.suppress(NotFound):
            answer = to_text((await store.reader.run(run.id)).output)
            if any(len(each) >= _SHORTEST_QUOTE and each in told for each in _paragraphs(answer)):
                return True
    return False


async def _has_clean_answers(store: Store, caller: Identity, history: Sequence[Said]) -> bool:
    """A caller may cut or reword an answer, so what is looked for is proof that the answers are clean.

    They are if an unmarked run said them, or was itself given them. That run is normally the turn before.
    """
    said = [each.text for each in history if each.role == "assistant"]
    if not said:
        return True
    unexplained = {paragraph for text in said for paragraph in _paragraphs(text)}
    for run_id in await _untainted_runs_of(store, caller, history):
        for text in _answers_in(await store.reader.journal(run_id)):
            unexplained.difference_update(_paragraphs(text))
        if not unexplained:
            return True
    return False


async def _untainted_runs_of(store: Store, caller: Identity, history: Sequence[Said]) -> list[str]:
    """Returns the newest of those whose goal is one of the history's messages."""
    titles = {title_of(each.text) for each in history if each.role == "user"}
    before, own = None, RunFilter(owner=own_key(caller))
    for _ in range(_MOST_PAGES):
        page = await store.lister.runs(before, _PAGE, own)
        found = [run.id for run in page.items if run.title in titles and not run.untrusted]
        if found or not page.next:
            return found[:_MOST_CANDIDATES]
        before = page.next
    return []


def _answers_in(journal: Sequence[AnyEvent]) -> Iterator[str]:
    """Yields each text that a caller may have kept as the assistant's. A mark would have covered them all."""
    if any(isinstance(event, ev.TaskTainted) for event in journal):  # since its summary was read
        return
    for event in journal:
        match event:
            case ev.RunSubmitted(data=data):
                yield from (each["text"] for each in data.get("history", ()) if each["role"] == "assistant")
            case ev.ModelReplied(data=data):
                yield data.get("text", "")
            case ev.DecisionOpened(data=data):
                yield from (data["reason"], TO_THE_INBOX)
            case ev.RunFinished(data=data):
                yield data["error"]["message"] if "error" in data else to_text(data.get("output"))


def _paragraphs(text: str) -> Iterator[str]:
    """A stream sets passages off by blank lines, and clients trim and rewrap what they keep."""
    passages = _BLANK_LINE.split(WAITING_AT_END.sub("", text))
    return filter(None, (" ".join(passage.split()) for passage in passages))
