"""Replays cases with recorded replies and results, through the real loop and policies."""

import os
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TypeVar

from ..app import App
from ..control_plane.versions.blueprint import Blueprint
from ..errors import DefinitionError
from ..runtime.schema.runs import STEP, Failure
from .cases.case import Case, Error
from .cases.files import read_cases, write_case
from .playback.differences import Difference, Replayed, differences, prompt_changes
from .playback.harness import CaseRun, run_cases
from .playback.shown_prompts import PromptReader, shown_contexts_in

T = TypeVar("T")
StrPath = str | os.PathLike[str]

_HEADROOM = 1.25  # a case's token budget, relative to what its recorded run was sent
_FORGOTTEN_PREFIX = 60  # the characters of a forgotten line that a case stores


@dataclass(frozen=True)
class Result:
    """The result of replaying one case."""

    path: Path
    difference: Difference | None
    """The first difference from the case, or None if it passed."""
    prompt_changes: list[str] = field(default_factory=list)
    seconds: float = 0
    accepted: bool = False
    """Whether the case's file was rewritten with the current prompts."""

    @property
    def passed(self) -> bool:
        return self.difference is None


def replay(app: App | Blueprint, cases: StrPath, *, accept: bool = False) -> list[Result]:
    """Replays a folder of cases, or one case file.

    Args:
        accept: Writes the current prompts into each case that would then pass.
    """
    found = read_cases(Path(cases))
    paths = {id(case): path for path, case in found.items()}
    accepted: dict[Path, Case] = {}

    def evaluate(case: Case, now: Replayed) -> Result:
        path = paths[id(case)]
        result = _result(path, case, now)
        if accept and (result.prompt_changes or not result.passed):
            updated = with_prompts(case, now)
            if next(differences(updated, now), None) is None:
                accepted[path] = updated
                return replace(_result(path, updated, now), accepted=True)
        return result

    results = replay_each(blueprint_of(app), list(found.values()), evaluate)
    for path, case in accepted.items():
        write_case(case, path)
    return results


def replay_each(blueprint: Blueprint, cases: list[Case], evaluate: Callable[[Case, Replayed], T]) -> list[T]:
    reader = PromptReader(blueprint.policies.redaction, blueprint.agents)

    def read(case: Case, done: CaseRun | Failure) -> T:
        if isinstance(done, Failure):
            return evaluate(case, Replayed({}, {}, {}, None, Error.of(done), 0, {}, 0))
        now = Replayed(
            done.tasks(),
            reader.prompts_in(done),
            shown_contexts_in(done),
            done.with_case_ids(done.run.output),
            Error.of(done.run.error),
            done.player.prompt_tokens,
            done.gaps(),
            done.seconds,
        )
        return evaluate(case, now)

    return run_cases(blueprint, cases, read)


def with_prompts(case: Case, now: Replayed) -> Case:
    """Returns the case with the current prompts.

    Its token budget grows only if a prompt changed, so that accepting hides no other growth.
    """
    budget = case.expect.prompt_tokens
    if now.prompts != case.prompts and (budget is not None or not case.prompts):
        budget = max(budget or 0, round(now.prompt_tokens * _HEADROOM))
    expect = case.expect.model_copy(update={"prompt_tokens": budget})
    return case.model_copy(update={"prompts": dict(sorted(now.prompts.items())), "expect": expect})


def record_forgotten_lines(case: Case, now: Replayed) -> None:
    for id, task in case.tasks.items():
        forgotten: set[str] = set()
        for number, turn in enumerate(task.turns, 1):
            shown = now.shown_contexts.get(id, {}).get(number)
            starts = dict.fromkeys(line[:_FORGOTTEN_PREFIX] for line in (shown.unseen if shown else ()))
            turn.forgets = [start for start in starts if start not in forgotten]
            forgotten.update(starts)


def record_digests(case: Case, now: Replayed) -> None:
    """Takes the digests of steps' arguments from the replay, since redaction may have changed those."""
    for id in case.tasks.keys() & now.tasks.keys():
        old, new = ([step for step in task.steps if step.ended] for task in (case.tasks[id], now.tasks[id]))
        for was, step in zip(old, new, strict=False):
            if isinstance(was.args, dict) and isinstance(step.args, dict) and was.tool == step.tool == STEP:
                was.args |= {name: value for name, value in step.args.items() if name == "digest"}


def blueprint_of(app: App | Blueprint) -> Blueprint:
    if not isinstance(app, App | Blueprint):
        raise DefinitionError(f"Cases are run on an App, not on {app!r:.80}.")
    return app._blueprint if isinstance(app, App) else app


def _result(path: Path, case: Case, now: Replayed) -> Result:
    return Result(path, next(differences(case, now), None), list(prompt_changes(case, now)), now.seconds)
