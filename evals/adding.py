"""Turns a run into a case. The journal lacks the prompts, so the case is replayed once to capture them."""

import base64
import contextlib
import json
import re
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path
from typing import Any

from ..app import App
from ..client.sync_client import Client, Run
from ..collaboration.plans import plan_given_in
from ..control_plane.versions.blueprint import Blueprint
from ..control_plane.versions.first_version import first_names
from ..errors import RequestError
from ..runtime.context.exchanges import Exchanges
from ..runtime.context.session_history import SessionHistory, history_from, load_session_history
from ..runtime.journal.conversation import SessionPosition
from ..runtime.schema import events as ev
from ..runtime.schema.commands import Submission
from ..runtime.schema.events import AnyEvent
from ..runtime.schema.runs import ENDED, RunSummary
from ..tools.files import FILE_ID
from .cases.case import FORMAT, Case, Expectation, KeptFile
from .cases.files import write_case
from .cases.history import messages_in
from .cases.placeholders import redacted
from .cases.recording import tasks_in
from .cases.task_ids import with_case_task_ids
from .playback.differences import Difference, Replayed, differences
from .replaying import (
    StrPath,
    blueprint_of,
    record_digests,
    record_forgotten_lines,
    replay_each,
    with_prompts,
)

_EXTERNAL_ERRORS = (
    *("cancelled", "deadline_exceeded", "quota_exceeded", "unknown_outcome", "pause_expired"),
    *("question_expired", "poison_task", "version_mismatch"),
)
_NAME = re.compile(r"\w[\w.-]{0,99}")
_FILE_FIELDS = {"id", "name", "size"}
_MAX_SESSION_RUNS = 100_000


def add_case(
    app: App | Blueprint,
    run: Run,
    folder: StrPath,
    *,
    name: str | None = None,
    keep: Collection[str] = (),
    with_files: bool = False,
) -> Path:
    """Writes an ended run as a redacted case that passes, and returns its path.

    Args:
        name: The file's name. Defaults to the entry's name and the end of the run's ID.
        keep: Values that are not to be redacted, because a policy looks them up.
        with_files: Keeps the content of files, which is not redacted, because a check reads it.
    """
    blueprint = blueprint_of(app)
    _check_run(run.wait(0), blueprint)
    path = _free_path(Path(folder), f"{run._view.entry}-{run.id[-8:]}" if name is None else name)
    exact = _case_of(run, with_files)
    case = redacted(exact, blueprint.policies.redaction, keep)
    [(now, difference)] = replay_each(blueprint, [case], _compared)
    if difference:
        [(_, exact_difference)] = replay_each(blueprint, [exact], _compared)
        raise RequestError(f"{run.id} does not replay. {difference} {_advice(case, exact_difference)}")
    write_case(with_prompts(case, now), path)
    return path


def _check_run(run: Run, blueprint: Blueprint) -> None:
    if run.status not in ENDED:
        raise RequestError(f"{run.id} is {run.status}. A case is made of a run that has ended.")
    if undone := run._view.undoes:
        raise RequestError(
            f"{run.id} is the undo of {undone}, whose writes a case does not hold. Add that run."
        )
    if run.error and run.error.code in _EXTERNAL_ERRORS:
        raise RequestError(f"{run.id} was ended from outside ({run.error.code}), which no replay repeats.")
    if run._view.version not in (blueprint.version, first_names(blueprint).version):
        raise RequestError(
            f"{run.id} ran on version {run._view.version}, and the app is now {blueprint.version}. "
            "Add it with the code that it ran on, or run its goal again.",
            code="version_mismatch",
        )


def _free_path(folder: Path, name: str) -> Path:
    if not _NAME.fullmatch(name):
        raise RequestError(f"A case's name has up to 100 letters, digits and _.-; not {name!r:.80}.")
    path = folder / f"{name.removesuffix('.yaml')}.yaml"
    if path.exists():
        raise RequestError(f"{path} exists. Delete it, or choose another --name.")
    return path


def _compared(case: Case, now: Replayed) -> tuple[Replayed, Difference | None]:
    record_forgotten_lines(case, now)
    record_digests(case, now)
    return now, next(differences(case, now), None)


def _advice(case: Case, exact_difference: Difference | None) -> str:
    if exact_difference is None:
        return "It does without redaction: pass --keep VALUE for each value that a policy must see."
    if any(file.base64 is None for file in case.files):
        return "If a check or a policy reads its files, pass --with-files."
    return "The app's policies, limits and --model must be as they were for the run."


def _case_of(run: Run, with_files: bool) -> Case:
    journal, view = with_case_task_ids(map(ev.typed, run.events())), run._view
    submitted = Submission.of(journal)
    if submitted.fork:
        raise RequestError(f"{run.id} is a fork, whose journal lacks what it took over. Add a whole run.")
    if any(isinstance(event, ev.MessageSent) for event in journal):
        raise RequestError(
            f"{run.id} was sent a message while it ran, and a replay cannot repeat when that was read. "
            "Run its goal again with the message in it, and add that run."
        )
    history, tasks = _history_of(run, submitted, journal), tasks_in(journal)
    models = dict.fromkeys(event.data["model"] for event in journal if isinstance(event, ev.ModelReplied))
    case = Case(
        triga_case=FORMAT,
        recorded={"run": run.id, "version": view.version, "model": ", ".join(models)},
        **submitted.model_dump(include={"entry", "user", "tenant", "scopes", "goal", "input"}),
        summary=history.summary or None,
        history=list(messages_in(history)),
        untrusted=bool(submitted.untrusted) or _is_tainted_from_start(journal),
        limits=submitted.limits or None,  # pyright: ignore[reportArgumentType]
        plan=plan_given_in(journal),
        expect=Expectation(answer=view.output, error=view.error.code if view.error else None),
        tasks=tasks,
    )
    inputs = {file["id"] for file in submitted.files}
    for id, file in {file["id"]: file for file in _files_in([submitted.files, case.to_dict()])}.items():
        content = base64.b64encode(run._client.download(id)).decode() if with_files else None
        kept = KeptFile(id=id, name=file["name"], size=file["size"], is_input=id in inputs, base64=content)
        case.files.append(kept)
    return case


def _is_tainted_from_start(journal: Sequence[AnyEvent]) -> bool:
    """Whether the request, or a file that went with the first message, tainted the run."""
    end = next((n for n, event in enumerate(journal) if _is_opening(event)), 0)
    if "files" in journal[end].data and isinstance(journal[end], ev.MessageAdded):
        replies = (n for n, event in enumerate(journal) if isinstance(event, ev.ModelReplied))
        end = next(replies, end)
    return any(isinstance(event, ev.TaskTainted) for event in journal[:end])


def _is_opening(event: AnyEvent) -> bool:
    """Whether it is a first message or a workflow's step. Any taint before those came with the request."""
    return isinstance(event, ev.MessageAdded) or (isinstance(event, ev.CallPlanned) and "call" in event.data)


def _files_in(value: Any) -> Iterator[dict[str, Any]]:
    if isinstance(value, str) and value.startswith(("{", "[")) and FILE_ID.search(value):
        with contextlib.suppress(ValueError):  # a result in the history is text
            value = json.loads(value)
    if isinstance(value, dict) and value.keys() >= _FILE_FIELDS and FILE_ID.fullmatch(str(value["id"])):
        yield value
    elif isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _files_in(item)


def _history_of(run: Run, submitted: Submission, journal: Sequence[AnyEvent]) -> SessionHistory:
    joined = next((SessionPosition(**e.data) for e in journal if isinstance(e, ev.SessionJoined)), None)
    if not (submitted.session and joined):
        return history_from(submitted.history)
    reader: Any = _ReaderOverHttp(run._client, submitted, joined)
    return run._client._call(load_session_history(Exchanges(reader), submitted.session, joined, run.id))


class _ReaderOverHttp:
    """Implements, over the API, the part of the store's `RunReader` that `load_session_history` uses."""

    def __init__(self, client: Client, owner: Submission, joined: SessionPosition) -> None:
        self._client = client._client
        self._owner = owner
        self._unfinished = joined.unfinished

    async def ended_runs_of(self, session: str) -> list[RunSummary]:
        user, tenant = self._owner.user, self._owner.tenant
        runs = await self._client.runs(user=user, tenant=tenant, session=session, limit=_MAX_SESSION_RUNS)
        ended = {(run.finished_at, run.id): run for run in runs if run.finished_at}
        return [ended[when] for when in sorted(ended)]

    async def journals(self, run_ids: Sequence[str], with_items: bool = True) -> dict[str, list[AnyEvent]]:
        return {run_id: await self._journal(run_id) for run_id in run_ids}

    async def _journal(self, run_id: str) -> list[AnyEvent]:
        """Reads an unfinished run only as far as it had got when the task began, since it may never end."""
        journal = []
        async with contextlib.aclosing((await self._client.get(run_id)).events()) as events:
            async for event in events:
                journal.append(ev.typed(event))
                if len(journal) == self._unfinished.get(run_id):
                    break
        return journal
