"""`triga session`, `delete` and `memories`, which read and delete a user's stored data."""

from collections.abc import Iterator
from contextlib import suppress
from typing import TYPE_CHECKING, Annotated

from rich.text import Text

from .. import options as o
from ..render.terminal import count, echo, echo_json, echo_styled, escape, log, one_line

if TYPE_CHECKING:
    from ...runtime.schema.runs import SessionView


def session(
    id: Annotated[str, o.argument("ID", "As it was given to --session.")],
    delete: Annotated[bool, o.option("delete", None, "Delete it, with its runs.")] = False,
    as_json: o.Json = False,
    url: o.Url = None,
    data: o.Data = None,
) -> None:
    """Print a session's transcript, or delete the session."""
    from ...errors import NotFound
    from ..goals import check_session_id

    check_session_id(id)
    runs: list[str] = []
    is_deleted = False
    with o.locate(url, data).targets() as targets:
        for target in targets:
            with suppress(NotFound):
                found = target.client.session(id)
                if not delete:
                    return echo_json(found) if as_json else echo_styled(list(_transcript(found)))
                runs += found.runs
            if delete:
                # Even with no transcript, forks or the remains of an interrupted deletion may be there.
                with suppress(NotFound):
                    target.client.delete_session(id)
                    is_deleted = True
    if not is_deleted:
        raise NotFound(f"There is no session {id!r}. A run begins one with --session.")
    if as_json:
        return echo_json({"id": id, "runs": runs})
    return echo(f"Deleted session {id}, with its {count(len(runs), 'run')}.")


def _transcript(session: "SessionView") -> Iterator[Text]:
    """Yields a transcript. A message's later lines are indented, so that none can pose as another message."""
    from ...runtime.schema.runs import CallView
    from ..render.event_lines import call_text

    yield Text(f"Session {session.id}: {count(len(session.runs), 'run')}", "bold")
    run_id, tools = None, {}
    for message in session.messages:
        if message.run_id != run_id:
            run_id = message.run_id
            yield Text(f"\n{run_id}", "dim")
        if message.role == "tool":
            tool = one_line(tools.get(message.call, "a tool"))
            yield Text(
                f"  {tool} {'failed:' if message.failed else 'returned'} {one_line(message.text)}", "dim"
            )
        elif message.text:
            speaker = f"{message.role} (cut short): " if message.cut_short else f"{message.role}: "
            yield Text.assemble((speaker, "bold"), escape(message.text).replace("\n", "\n    "))
        for call in (CallView(**call) for call in message.calls):
            tools[call.id] = call.tool
            yield Text(f"  calls {call_text(call)}", "dim")


def delete(
    id: Annotated[str, o.argument("ID", "A run's or a file's.")],
    as_json: o.Json = False,
    url: o.Url = None,
    data: o.Data = None,
) -> None:
    """Delete a run with its forks, or a file."""
    from ...errors import NotFound, RequestError

    kind = id.partition("_")[0]
    if kind not in ("run", "file"):
        raise RequestError(
            f"{id!r:.80} starts with neither run_ nor file_. For a session, use `triga session ID --delete`."
        )
    with o.locate(url, data).targets() as targets:
        for target in targets:
            with suppress(NotFound):
                (target.client.delete_run if kind == "run" else target.client.delete_file)(id)
                return echo_json({"id": id}) if as_json else echo(f"Deleted {id}.")
    raise NotFound(
        f"You have no {kind} {id!r:.80}. Only its own user deletes one: set TRIGA_TOKEN to their key."
    )


def memories(
    delete_id: Annotated[str | None, o.option("delete", "ID", "Delete this one.")] = None,
    delete_all: Annotated[bool, o.option("delete-all", None, "Delete every one.")] = False,
    as_json: o.Json = False,
    url: o.Url = None,
    data: o.Data = None,
) -> None:
    """List the facts in long-term memory, or delete them."""
    from ...errors import NotFound, RequestError

    if delete_id is not None and delete_all:
        raise RequestError("Give --delete ID or --delete-all, not both.")
    found, deleted = {}, 0
    with o.locate(url, data).targets() as targets:
        for target in targets:
            if delete_all:
                deleted += target.client.delete_all_memories()
            elif delete_id is not None:
                with suppress(NotFound):
                    target.client.delete_memory(delete_id)
                    deleted += 1
            else:
                found |= {fact.id: fact for fact in target.client.memories()}
    if delete_id is not None and not deleted:
        raise NotFound(f"There is no memory {delete_id!r:.80}. `triga memories` lists them.")
    if delete_all or deleted:
        return echo_json({"deleted": deleted}) if as_json else echo(f"Deleted {count(deleted, 'fact')}.")
    facts = [found[id] for id in sorted(found, reverse=True)]
    if as_json:
        return echo_json(facts)
    if not facts:
        return log("Nothing is remembered.")
    rows = [f"{f.id}  {f.created_at.astimezone():%Y-%m-%d}  {one_line(f.text, 4000)}" for f in facts]
    return echo_styled([Text(f"{'MEMORY':24}  {'TOLD':10}  FACT", "bold"), *map(Text, rows)])
