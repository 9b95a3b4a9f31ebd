"""A goal as it was typed, checked before anything slow is started for it."""

import json
import os
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from ..client.sync_client import Client, Run
from ..control_plane.requests import SESSION_ID, RunRequest
from ..errors import RequestError, explain


@dataclass(frozen=True)
class Goal:
    text: str
    entry: str | None
    input: Any
    files: list[Path]
    plan: dict[str, Any] | None
    key: str | None
    session: str | None
    label: str | None
    untrusted: bool | None
    webhook: str | None

    def submit(self, client: Client) -> Run:
        return client.submit(
            self.text,
            entry=self.entry,
            input=self.input,
            files=self.files,
            session=self.session,
            plan=self.plan,
            label=self.label,
            untrusted=self.untrusted,
            webhook=self.webhook,
            idempotency_key=self.key,
        )


def read_goal(
    text: str,
    *,
    entry: str | None = None,
    input: str | None = None,
    files: list[Path] | None = None,
    plan: Path | None = None,
    key: str | None = None,
    session: str | None = None,
    label: str | None = None,
    untrusted: bool | None = None,
    webhook: str | None = None,
) -> Goal:
    if session is not None:
        check_session_id(session)
    for path in files or ():
        _check_file(path)
    given = None if input is None else parse_json(input, "--input", """'{"week": 12}'""")
    tasks = None if plan is None else parse_json(read_file(plan), f"The plan in {plan}", '{"tasks": [...]}')
    try:
        RunRequest.model_validate(
            {"goal": text, "input": given, "plan": tasks, "label": label, "webhook": webhook}
        )
    except ValidationError as error:
        raise RequestError(f"The goal cannot be submitted. {explain(error)}") from None
    return Goal(text, entry, given, files or [], tasks, key, session, label, untrusted, webhook)


def check_session_id(session_id: str) -> None:
    if not re.fullmatch(SESSION_ID, session_id):
        raise RequestError(
            f"{session_id!r:.80} cannot be a session's ID. Use up to 200 letters, digits and _.:@+=-, "
            "and begin with a letter, a digit or _."
        )


def _check_file(path: Path) -> None:
    if os.path.exists(path) and not os.path.isfile(path):
        raise RequestError(f"{path} is a folder, a pipe or a device. --file takes an ordinary file.")
    read_file(path, 0)


def read_file(path: Path, limit: int = -1) -> bytes:
    try:
        with path.open("rb") as content:
            return content.read(limit)
    except OSError as error:
        raise RequestError(f"The file {path} cannot be read: {error.strerror}.") from None


def json_or_text(text: str) -> Any:
    try:
        return json.loads(text, parse_constant=_refuse)
    except (ValueError, RecursionError):
        return text


def parse_json(text: str | bytes, what: str, example: str) -> Any:
    try:
        return json.loads(text, parse_constant=_refuse)
    except (ValueError, RecursionError) as error:
        raise RequestError(f"{what} is not JSON ({error}). Write it like {example}.") from None


def _refuse(constant: str) -> None:
    raise ValueError(f"JSON has no {constant}")
