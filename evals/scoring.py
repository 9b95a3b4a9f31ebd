"""Runs cases against a real model, with recorded tools, and scores each trial from 0 to 1."""

import asyncio
import contextlib
import copy
import logging
import math
import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from statistics import fmean
from typing import Any

from ..app import App
from ..control_plane.versions.blueprint import Blueprint
from ..errors import DefinitionError
from ..runtime.large_results import READ_RESULT
from ..runtime.models.chain import Models, as_chain
from ..runtime.schema.runs import Failure
from ..runtime.tool_search import FIND_TOOLS
from ..tools.checks import place_of, takes_one_argument
from ..tools.results import to_text
from ..utils.threads import LoopThread, call_user_function
from .cases.case import Call, Case, Error, Task
from .cases.files import read_cases
from .playback.harness import CaseRun, run_cases
from .playback.matching import identity_of
from .replaying import StrPath, blueprint_of

log = logging.getLogger(__name__)

COSTS = {"tokens": "{:,.0f}", "cost_usd": "${:.4f}", "seconds": "{:.2f}"}
"""The measures for which less is better, each with its format string."""
MAX_REPEAT = 100
_WORD = re.compile(r"[\u3040-\u9fff]|[^\W\u3040-\u9fff]+(?:[.,]\d+)*")  # Chinese and Japanese have no spaces


@dataclass(frozen=True)
class Trial:
    """One live run of a case, as a scorer receives it."""

    case: Case
    answer: Any
    error: Error | None
    calls: list[Call]
    tokens: int = 0
    cost_usd: float = 0
    """The cost, or NaN if a model has no price."""
    seconds: float = 0
    scores: dict[str, float] = field(default_factory=dict)
    missing: list[str] = field(default_factory=list)
    """The case's calls that were not made."""
    unexpected: list[str] = field(default_factory=list)


Scorer = Callable[[Trial], Any]
"""A sync or async function that returns a bool, or a number from 0 to 1."""


@dataclass(frozen=True)
class Scorecard:
    """The trials of one case, and whether their mean scores pass."""

    path: Path
    trials: list[Trial]
    min_score: float

    @property
    def scores(self) -> dict[str, float]:
        """The mean of each score over the trials."""
        return {name: fmean(trial.scores[name] for trial in self.trials) for name in self.trials[0].scores}

    @property
    def too_low(self) -> dict[str, float]:
        return {name: mean for name, mean in self.scores.items() if round(mean, 9) < self.min_score}

    @property
    def passed(self) -> bool:
        return not self.too_low

    @property
    def worst(self) -> Trial:
        return min(self.trials, key=lambda trial: sum(trial.scores.values()))

    def faults(self) -> Iterator[str]:
        """Yields the reasons why the case did not pass, with details from its worst trial."""
        worst, too_low = self.worst, self.too_low
        yield from (f"{name} scores {mean:.2f}, under {self.min_score:g}." for name, mean in too_low.items())
        if worst.error:
            yield f"The run failed with {worst.error.code}. {worst.error.message:.300}"
        elif "answer" in too_low:
            yield f'It answered "{to_text(worst.answer):.300}".'
        yield from (f"It did not call {call:.200}." for call in worst.missing[:3])
        yield from (f"It also called {call:.200}." for call in worst.unexpected[:3])


def score(
    app: App | Blueprint,
    cases: StrPath,
    *,
    model: Models | None = None,
    repeat: int = 1,
    scorers: Sequence[Scorer] = (),
    min_score: float = 0.8,
    parallel: int = 8,
) -> list[Scorecard]:
    """Scores a live model on the cases. A case passes if each of its mean scores reaches `min_score`."""
    named = _by_name(scorers)
    if not (1 <= repeat <= MAX_REPEAT and 0 <= min_score <= 1 and parallel >= 1):
        raise DefinitionError(f"repeat is 1 to {MAX_REPEAT}, min_score 0 to 1, and parallel 1 or more.")
    blueprint, found = copy.copy(blueprint_of(app)), read_cases(Path(cases))
    blueprint.override = as_chain(model) or blueprint.override
    each = [case for case in found.values() for _ in range(repeat)]
    trials = run_cases(blueprint, each, lambda *done: _trial(blueprint, *done), live=True, parallel=parallel)
    with contextlib.closing(LoopThread("triga scorers")) as thread:
        thread.call(_add_scores(trials, named, parallel))
    return [Scorecard(path, trials[n * repeat : (n + 1) * repeat], min_score) for n, path in enumerate(found)]


def measures_of(trials: Sequence[Trial]) -> dict[str, float]:
    """Returns the mean of each score and each cost over the trials."""
    scores = {name: fmean(trial.scores[name] for trial in trials) for name in trials[0].scores}
    return scores | {name: fmean(getattr(trial, name) for trial in trials) for name in COSTS}


def format_measure(name: str, value: float) -> str:
    return "unknown" if math.isnan(value) else COSTS.get(name, "{:.2f}").format(value)


def _trial(blueprint: Blueprint, case: Case, done: CaseRun | Failure) -> Trial:
    if isinstance(done, Failure):
        return Trial(case, None, Error.of(done), [], scores={"answer": 0, "path": 0})
    tasks, usage = done.tasks(), done.run.usage
    answer, error = done.with_case_ids(done.run.output), Error.of(done.run.error)
    wanted = Counter(_call_identities(blueprint, case.tasks))
    made = Counter(_call_identities(blueprint, tasks))
    return Trial(
        case,
        answer,
        error,
        [call for task in tasks.values() for call in task.calls],
        usage.input_tokens + usage.output_tokens,
        math.nan if usage.unpriced_calls else usage.cost_usd,
        done.seconds,
        {"answer": _answer_score(case, answer, error), "path": _overlap(wanted, made)},
        list((wanted - made).elements()),
        list((made - wanted).elements()),
    )


def _call_identities(blueprint: Blueprint, tasks: dict[str, Task]) -> Iterator[str]:
    for task in tasks.values():
        calls = (call for call in task.calls if call.tool not in (READ_RESULT.name, FIND_TOOLS))
        yield from (identity_of(blueprint, task.agent, call.tool, call.args) for call in calls)


def _answer_score(case: Case, answer: Any, error: Error | None) -> float:
    if error or case.expect.error:
        return float((error and error.code) == case.expect.error)
    if mentions := case.expect.mentions:
        return fmean(mention.casefold() in to_text(answer).casefold() for mention in mentions)
    return _overlap(Counter(_words(case.expect.answer)), Counter(_words(answer)))


def _words(value: Any, place: str = "") -> Iterator[tuple[str, str]]:
    """Yields each word with its field's path, so that a word in a typed answer counts only in its field."""
    if isinstance(value, dict):
        for name, item in value.items():
            yield from _words(item, f"{place}.{name}")
    elif isinstance(value, list):
        for item in value:
            yield from _words(item, place)
    elif isinstance(value, str):
        yield from ((place, word) for word in _WORD.findall(value.casefold()))
    else:
        yield place, to_text(value).removesuffix(".0")


def _overlap(wanted: Counter[Any], got: Counter[Any]) -> float:
    """Returns the F1 score, in which missing and extra items count alike."""
    total = wanted.total() + got.total()
    return 2 * (wanted & got).total() / total if total else 1


def _by_name(scorers: Sequence[Scorer]) -> dict[str, Scorer]:
    named: dict[str, Scorer] = {}
    for scorer in scorers:
        name = getattr(scorer, "__name__", type(scorer).__name__)
        if not takes_one_argument(scorer):
            raise DefinitionError(f"The scorer {name} must be a function of one argument, the Trial.")
        if name in (*named, *COSTS, "path"):  # one named `answer` replaces Triga's own
            raise DefinitionError(f"There is a measure named {name!r} already. Rename the scorer.")
        named[name] = scorer
    return named


async def _add_scores(trials: Sequence[Trial], scorers: dict[str, Scorer], parallel: int) -> None:
    slots = asyncio.Semaphore(parallel)

    async def add(trial: Trial) -> None:
        async with slots:
            trial.scores.update({name: await _run_scorer(scorer, trial) for name, scorer in scorers.items()})

    await asyncio.gather(*map(add, trials))


async def _run_scorer(scorer: Scorer, trial: Trial) -> float:
    """Scores 0 if the scorer raises, since it may not expect a failed run, and the trials are paid for."""
    try:
        value = await call_user_function(scorer, trial)
    except Exception:
        log.warning("The scorer at %s raised, and scores 0", place_of(scorer), exc_info=True)
        return 0
    if not (isinstance(value, int | float) and 0 <= value <= 1):
        raise DefinitionError(
            f"The scorer at {place_of(scorer)} must return a bool or a number from 0 to 1, not {value!r:.80}."
        )
    return float(value)
