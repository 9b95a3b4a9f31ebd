"""Parses and validates the options of a goal, so that a mistake is reported before anything slow starts."""

import json
import os
import re
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from ..control_plane.requests import SESSION_ID, RunRequest
from ..errors import RequestError, explain


def read_goal(
    text: str,
    input: str | None = None,
    files: list[Path] | None = None,
    plan: Path | None = None,
    **options: Any,
) -> dict[str, Any]:
    """Returns the keyword arguments for `Client.submit`. The `options` are passed on as they are."""
    if text.isspace():
        raise RequestError("The goal cannot be submitted. goal: Say what is to be done; it is empty")
    if options.get("session") is not None:
        check_session_id(options["session"])
    for path in files or ():
        if os.path.exists(path) and not os.path.isfile(path):
            raise RequestError(f"{path} is a folder, a pipe or a device. --file takes an ordinary file.")
        read_file(path, 0)  # raises if it cannot be opened
    data = None if input is None else parse_json(input, "--input", """'{"week": 12}'""")
    tasks = None if plan is None else parse_json(read_file(plan), f"The plan in {plan}", '{"tasks": [...]}')
    request = {"goal": text, "input": data, "plan": tasks}
    try:
        RunRequest.model_validate(request | {name: options.get(name) for name in ("label", "webhook")})
    except ValidationError as error:
        raise RequestError(f"The goal cannot be submitted. {explain(error)}") from None
    return request | options | {"files": files or []}


def check_session_id(session_id: str) -> None:
    if not re.fullmatch(SESSION_ID, session_id):
        raise RequestError(
            f"{session_id!r:.80} cannot be a session's ID. Use up to 200 letters, digits and _.:@+=-, "
            "and begin with a letter, a digit or _."
        )


def read_file(path: Path, limit: int = -1) -> bytes:
    try:
        with path.open("rb") as content:
            return content.read(limit)
    except OSError as error:
        raise RequestError(f"The file {path} cannot be read: {error.strerror}.") from None


def json_or_text(text: str) -> Any:
    try:
        return json.loads(text, parse_constant=_refuse_constant)
    except (ValueError, RecursionError):
        return text


def parse_json(text: str | bytes, what: str, example: str) -> Any:
    try:
        return json.loads(text, parse_constant=_refuse_constant)
    except (ValueError, RecursionError) as error:
        raise RequestError(f"{what} is not JSON ({error}). Write it like {example}.") from None


def _refuse_constant(constant: str) -> None:
    raise ValueError(f"JSON has no {constant}")
