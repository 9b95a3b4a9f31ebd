"""How a run came out: its answer and files, or why it has none and what to do next."""

import itertools
import json
import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path, PurePath
from typing import Any

from ..client.sync_client import Client, Run
from ..errors import NotFound, RequestError, Unavailable
from ..runtime.schema.runs import Decision
from ..tools.files import FILE_ID
from .places import Place
from .terminal import answer, answer_json, count, one_line, say, visible

SUCCEEDED, FAILED, WAITING = 0, 1, 3

_PARTIAL_RESULTS = 20


@dataclass(frozen=True)
class Delivery:
    out: Path | None
    """The folder for output files. Without one, they stay with the service."""
    as_json: bool

    def __post_init__(self) -> None:
        """Finds out now, and not after the work, that the files would have nowhere to go."""
        if self.out:
            out = self.out.absolute()
            nearest = next(folder for folder in (out, *out.parents) if os.path.lexists(folder))
            # The current folder may well be read-only, and most runs have no files.
            if not nearest.is_dir() or (self.out != Path() and not os.access(nearest, os.W_OK | os.X_OK)):
                raise RequestError(f"{nearest} is not a folder that can be written to. Choose another --out.")

    def deliver(self, run: Run, place: Place) -> int:
        """Returns the exit code."""
        output = run.to_dict()["output"]
        if self.as_json:
            answer_json(run.to_dict())
        elif run.status == "succeeded":
            answer(output if isinstance(output, str) else json.dumps(output, indent=2, ensure_ascii=False))
        if run.status == "succeeded":
            self._save_files(output, run, place)
        elif run.error:
            say(
                f"The run {'failed' if run.status == 'failed' else 'was cancelled'} ({run.error.code}).",
                "red",
            )
            say(run.error.message)
            _say_partial_results(run, place)
        say_what_next(run, place)
        say(f"Its trace: {place.command(f'show {run.id}')}", "dim")
        return {"succeeded": SUCCEEDED, "waiting": WAITING}.get(run.status, FAILED)

    def _save_files(self, output: Any, run: Run, place: Place) -> None:
        files = {file["id"]: file for file in _files_in(output)}
        again = place.command(f"watch {run.id} --out DIR")
        if self.out is None:
            if files:
                say(f"To save its {count(len(files), 'file')}: {again}")
            return
        for file in files.values():
            try:
                _save(place.client, file, self.out)
            except NotFound:
                say(f"{one_line(file['name'])} is not saved: there is no file {file['id']}.", "yellow")
            except OSError as error:
                message = f"{file['name']} cannot be saved in {self.out} ({error.strerror}). Try: {again}"
                raise Unavailable(message) from None


def say_what_next(run: Run, place: Place) -> None:
    for decision in run.waiting_on:
        say("\n".join(describe_decision(decision, place)), "yellow")
    if run.status in ("queued", "running", "waiting") and not place.is_working:
        say(f"{'Then, to' if run.waiting_on else 'Nothing is running on its data. To'} go on:", "yellow")
        say(f"  {place.serve_command()}", "yellow")


def describe_decision(decision: Decision, place: Place) -> Iterator[str]:
    if decision.kind == "question":  # whole, since it may end in the schema that the reply must fit
        yield f"{decision.id} waits for a reply. {decision.task} asks:"
        yield from (f"  | {line}".rstrip() for line in visible(decision.reason).splitlines())
    else:
        yield f"{decision.id} waits for a person. {one_line(decision.reason, 1000)}"
    if decision.kind == "approval":
        yield from describe_call(decision)
    elif decision.tool and decision.kind != "question":
        yield f"  The call: {one_line(decision.tool)} {one_line(decision.args, 2000)}"
        yield f"  Its idempotency key: {decision.idempotency_key}"
    for choice in decision.answers:
        value = {"happened": " --value RESULT", "reply": " --value TEXT"}.get(choice, "")
        yield f"  {place.command(f'decide {decision.id} {choice}{value}')}"


def describe_call(approval: Decision) -> Iterator[str]:
    """Whole, however long: what an approver is not shown may be what matters."""
    yield f"  {approval.agent} would call {approval.tool} for {visible(approval.user)}, with:"
    for name, value in (approval.args or {}).items():
        yield f"    {one_line(name)} = {visible(json.dumps(value, ensure_ascii=False))}"
    if approval.approver:
        other = "" if approval.self_approval else ", other than that user"
        yield f"  It is for someone with the scope {approval.approver}{other}."


def _say_partial_results(run: Run, place: Place) -> None:
    done = [
        task
        for task in run.tasks()
        if task.role == "execute" and task.status == "succeeded" and not (task.parent or task.superseded)
    ]
    if done:
        say("Partial results:")
    for task in done[:_PARTIAL_RESULTS]:
        say(f"  {task.id}: {one_line(task.output, 500)}")
    if len(done) > _PARTIAL_RESULTS:
        say(f"  … and {len(done) - _PARTIAL_RESULTS} more: {place.command(f'show {run.id} --json')}")


def _files_in(value: Any) -> Iterator[dict[str, Any]]:
    if isinstance(value, dict) and "name" in value and FILE_ID.fullmatch(str(value.get("id"))):
        yield value
    elif isinstance(value, dict | list):
        for inner in value.values() if isinstance(value, dict) else value:
            yield from _files_in(inner)


def _save(client: Client, file: dict[str, Any], folder: Path) -> None:
    content = client.download(file)
    # In an untyped output a model wrote the name, so it may neither leave the folder nor hide in it.
    name = PurePath("".join(filter(str.isprintable, PurePath(str(file["name"])).name)).strip(". ") or "file")
    stem, suffix = (part.encode()[:120].decode(errors="ignore") for part in (name.stem, name.suffix))
    folder.mkdir(parents=True, exist_ok=True)
    for number in itertools.count(1):
        path = folder / (f"{stem}-{number}{suffix}" if number > 1 else stem + suffix)
        try:
            with path.open("xb") as target:
                target.write(content)
        except FileExistsError:
            continue
        say(f"Saved {path}" + (f", since {name} exists" if number > 1 else ""), "bold green")
        return
