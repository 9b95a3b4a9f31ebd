"""Replays cases with recorded replies and results, through the real loop and policies."""

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TypeVar

from ..app import App
from ..control_plane.versions.blueprint import Blueprint
from ..errors import DefinitionError
from ..runtime.schema.runs import Failure
from .cases.case import Case, Error
from .cases.files import read_cases, write_case
from .playback.differences import Difference, Replayed, differences, prompt_changes
from .playback.harness import CaseRun, run_cases
from .playback.shown_prompts import PromptReader, shown_contexts_in

T = TypeVar("T")
Where = str | os.PathLike[str]

_HEADROOM = 1.25  # over the tokens that a golden run is sent
_QUOTED = 60  # characters of a forgotten line


@dataclass(frozen=True)
class Result:
    path: Path
    difference: Difference | None
    """The first."""
    prompt_changes: list[str] = field(default_factory=list)
    seconds: float = 0
    accepted: bool = False
    """Its file now holds today's prompts."""

    @property
    def passed(self) -> bool:
        return self.difference is None


def replay(app: App | Blueprint, cases: Where, *, accept: bool = False) -> list[Result]:
    """Replays a folder of cases, or one.

    Args:
        accept: Writes today's prompts into each case that would then pass.
    """
    found = read_cases(Path(cases))
    paths = {id(case): path for path, case in found.items()}
    accepted: dict[Path, Case] = {}

    def judge(case: Case, now: Replayed, seconds: float) -> Result:
        path, result = paths[id(case)], _result(paths[id(case)], case, now, seconds)
        if accept and (result.prompt_changes or not result.passed):
            updated = with_prompts(case, now)
            if (retried := _result(path, updated, now, seconds)).passed:
                accepted[path] = updated
                return replace(retried, accepted=True)
        return result

    results = replay_each(blueprint_of(app), list(found.values()), judge)
    for path, case in accepted.items():
        write_case(case, path)
    return results


def replay_each(
    blueprint: Blueprint, cases: Sequence[Case], judge: Callable[[Case, Replayed, float], T]
) -> list[T]:
    reader = PromptReader(blueprint.policies.redaction)

    def read(case: Case, done: CaseRun | Failure) -> T:
        if isinstance(done, Failure):
            return judge(case, Replayed({}, {}, {}, None, Error.of(done), 0), 0)
        now = Replayed(
            done.tasks(),
            reader.prompts_in(done),
            shown_contexts_in(done),
            done.as_in_the_case(done.run.output),
            Error.of(done.run.error),
            done.take.prompt_tokens,
            done.gaps(),
        )
        return judge(case, now, done.seconds)

    return run_cases(blueprint, cases, read)


def with_prompts(case: Case, now: Replayed) -> Case:
    """Its budget grows only along with a prompt, so that accepting hides no other growth."""
    most = case.expect.prompt_tokens
    if now.prompts != case.prompts and (most is not None or not case.prompts):
        most = max(most or 0, round(now.prompt_tokens * _HEADROOM))
    expect = case.expect.model_copy(update={"prompt_tokens": most})
    return case.model_copy(update={"prompts": dict(sorted(now.prompts.items())), "expect": expect})


def note_what_is_forgotten(case: Case, now: Replayed) -> None:
    for id, task in case.tasks.items():
        forgotten: set[str] = set()
        for number, turn in enumerate(task.turns, 1):
            shown = now.shown_contexts.get(id, {}).get(number)
            starts = dict.fromkeys(line[:_QUOTED] for line in (shown.unseen if shown else ()))
            turn.forgets = [start for start in starts if start not in forgotten]
            forgotten.update(starts)


def blueprint_of(app: App | Blueprint) -> Blueprint:
    if not isinstance(app, App | Blueprint):
        raise DefinitionError(f"Cases are run on an App, not on {app!r:.80}.")
    return app._blueprint if isinstance(app, App) else app


def _result(path: Path, case: Case, now: Replayed, seconds: float) -> Result:
    return Result(path, next(differences(case, now), None), list(prompt_changes(case, now)), seconds)
