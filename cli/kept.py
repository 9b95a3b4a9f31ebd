"""The commands that read and delete what is kept: sessions, memories, runs and files."""

import contextlib
from collections.abc import Iterator

from rich.text import Text

from ..errors import NotFound, RequestError
from ..runtime.schema.runs import CallView, SessionView
from .goals import check_session_id
from .lines import call_text
from .places import Search
from .terminal import answer, answer_json, answer_styled, count, one_line, say, visible


def show_session(search: Search, session_id: str, *, as_json: bool) -> None:
    check_session_id(session_id)
    with search.places() as places:
        for place in places:
            with contextlib.suppress(NotFound):
                session = place.client.session(session_id)
                if as_json:
                    return answer_json(session.model_dump(mode="json"))
                return answer_styled(list(_transcript(session)))
    raise _no_session(session_id)


def delete_session(search: Search, session_id: str, *, as_json: bool) -> None:
    check_session_id(session_id)
    runs: list[str] = []
    is_found = False
    with search.places() as places:
        for place in places:
            with contextlib.suppress(NotFound):
                runs += place.client.session(session_id).runs
            with contextlib.suppress(NotFound):  # its forks may be left, or a deletion that was cut off
                place.client.delete_session(session_id)
                is_found = True
    if not is_found:
        raise _no_session(session_id)
    if as_json:
        answer_json({"id": session_id, "runs": runs})
    else:
        answer(f"Deleted session {session_id}, with its {count(len(runs), 'run')}.")


def delete_run_or_file(search: Search, id: str, *, as_json: bool) -> None:
    kind = id.partition("_")[0]
    if kind not in ("run", "file"):
        raise RequestError(
            f"{id!r:.80} starts with neither run_ nor file_. For a session, use `triga session ID --delete`."
        )
    with search.places() as places:
        for place in places:
            with contextlib.suppress(NotFound):
                (place.client.delete_run if kind == "run" else place.client.delete_file)(id)
                return answer_json({"id": id}) if as_json else answer(f"Deleted {id}.")
    raise NotFound(
        f"You have no {kind} {id!r:.80}. Only its own user deletes one: set TRIGA_TOKEN to their key."
    )


def _no_session(session_id: str) -> NotFound:
    return NotFound(f"There is no session {session_id!r}. A run begins one with --session.")


def _transcript(session: SessionView) -> Iterator[Text]:
    """Later lines of a message are indented, so that none can pass for another's message."""
    yield Text(f"Session {session.id}: {count(len(session.runs), 'run')}", "bold")
    run_id, tools = None, {}
    for message in session.messages:
        if message.run_id != run_id:
            run_id = message.run_id
            yield Text(f"\n{run_id}", "dim")
        if message.role == "tool":
            how = "failed:" if message.failed else "returned"
            yield Text(
                f"  {one_line(tools.get(message.call, 'a tool'))} {how} {one_line(message.text)}", "dim"
            )
        elif message.text:
            speaker = f"{message.role}{' (cut short)' * message.cut_short}: "
            yield Text.assemble((speaker, "bold"), visible(message.text).replace("\n", "\n    "))
        for call in (CallView(**call) for call in message.calls):
            tools[call.id] = call.tool
            yield Text(f"  calls {call_text(call)}", "dim")


def list_memories(search: Search, *, as_json: bool) -> None:
    with search.places() as places:
        found = {fact.id: fact for place in places for fact in place.client.memories()}
    facts = [found[id] for id in sorted(found, reverse=True)]
    if as_json:
        answer_json([fact.model_dump(mode="json") for fact in facts])
    elif facts:
        rows = [f"{f.id}  {f.created_at.astimezone():%Y-%m-%d}  {one_line(f.text, 4000)}" for f in facts]
        answer_styled([Text(f"{'MEMORY':24}  {'TOLD':10}  FACT", "bold"), *map(Text, rows)])
    else:
        say("Nothing is remembered.")


def delete_memories(search: Search, memory_id: str | None, *, as_json: bool) -> None:
    """Without an ID, all of them."""
    deleted = 0
    with search.places() as places:
        for place in places:
            if memory_id is None:
                deleted += place.client.delete_all_memories()
                continue
            with contextlib.suppress(NotFound):
                place.client.delete_memory(memory_id)
                deleted += 1
    if memory_id is not None and not deleted:
        raise NotFound(f"There is no memory {memory_id!r:.80}. `triga memories` lists them.")
    if as_json:
        answer_json({"deleted": deleted})
    else:
        answer(f"Deleted {count(deleted, 'fact')}.")
