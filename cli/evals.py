"""`triga eval`, and the gate of a deploy."""

import contextlib
import signal
import sys
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from rich.text import Text

from ..control_plane.shipping.loading import load_module, split_address
from ..control_plane.versions.blueprint import Blueprint
from ..errors import DefinitionError, RequestError
from ..evals import Scorecard, add_case, replay, score
from ..evals.reports.junit import junit_xml
from ..evals.reports.page import comparison_page, summary_rows
from ..evals.scoring import Scorer, measures_of, shown
from .apps import check_models, load_app
from .places import Search
from .terminal import answer, answer_styled, answer_table, claim_stdout, count, duration, one_line, say

Side = tuple[str, str | None]
"""An app's address, and a model in place of its own."""


def add(blueprint: Blueprint, search: Search, run_id: str, folder: Path, **options: Any) -> None:
    with search.run(run_id) as (run, _):
        answer(str(add_case(blueprint, run, folder, **options)))
    say("Read it before you commit it: names, addresses and the content of files are not redacted.", "dim")


def run_replay(blueprint: Blueprint, cases: Path, junit: Path | None = None, *, accept: bool = False) -> bool:
    """Whether every case passes. Raises `RequestError` if there is none, or one is invalid."""
    started = time.monotonic()
    with _stopping_cleanly():
        results = replay(blueprint, cases, accept=accept)
    failed = [result for result in results if not result.passed]
    lines = [line for result in failed for line in _failure(result.path, [str(result.difference)])]
    for change, cases_of in Counter(change for result in results for change in result.prompt_changes).items():
        lines.append(
            Text.assemble(("CHANGED ", "yellow"), f"{one_line(change, 500)} ({count(cases_of, 'case')})")
        )
    lines += [Text(f"ACCEPTED {one_line(str(result.path), 500)}") for result in results if result.accepted]
    answer_styled([*lines, _tally(len(results), len(failed), started)])
    if any(r.prompt_changes or (r.difference and r.difference.place.startswith("prompts")) for r in results):
        say("Recorded replies say nothing of a changed prompt. Try it with --live; keep it with --accept.")
    _save(junit, junit and junit_xml(results))
    return not failed


def run_live(blueprint: Blueprint, cases: Path, options: dict[str, Any], junit: Path | None) -> bool:
    started = time.monotonic()
    cards = _score(blueprint, cases, options)
    rows = {str(card.path): measures_of(card.trials) for card in cards}
    rows["mean"] = measures_of([trial for card in cards for trial in card.trials])
    cells = [[name, *(shown(*measure) for measure in measures.items())] for name, measures in rows.items()]
    answer_table(["case", *rows["mean"]], cells)
    failed = [card for card in cards if not card.passed]
    lines = [line for card in failed for line in _failure(card.path, list(card.faults()))]
    answer_styled([*lines, _tally(len(cards), len(failed), started)])
    _save(junit, junit and junit_xml(cards))
    return not failed


def sides_of(app: str, other: str | None, models: Sequence[str]) -> dict[str, Side]:
    if len(models) > 2 or not (other or len(models) == 2):
        raise RequestError("Compare two versions with --with APP, or two models by giving --model twice.")
    first, second = (app, models[0] if models else None), (other or app, models[-1] if models else None)
    differing = [n for n in (0, 1) if first[n] != second[n]]
    names = [" on ".join(str(side[n]) for n in differing) for side in (first, second)]
    return dict(zip(names if differing else ["first", "second"], (first, second), strict=True))


def compare(sides: dict[str, Side], cases: Path, options: dict[str, Any], html: Path | None) -> bool:
    for side in sides.values():  # a fault in the second must not cost the trials of the first
        with _loaded(*side) as blueprint:
            blueprint.check_models()
    cards, is_scripted = {}, False
    for name, side in sides.items():
        with _loaded(*side) as blueprint:
            cards[name] = _score(blueprint, cases, options)
            is_scripted |= any(model.name == "scripted" for model in blueprint.models())
    answer_table(["measure", *cards, "change"], [list(row[:4]) for row in summary_rows(cards)])
    pairs = list(zip(*cards.values(), strict=True))
    worse = [new for old, new in pairs if old.passed and not new.passed]
    better = [new for old, new in pairs if new.passed and not old.passed]
    lines = [line for card in worse for line in _failure(card.path, list(card.faults()), "NOW FAILS ")]
    if lines := lines + [Text.assemble(("NOW PASSES ", "green"), one_line(str(c.path))) for c in better]:
        answer_styled(lines)
    _save(html, html and comparison_page(cards, "The model is scripted." if is_scripted else ""))
    return not worse


def scoring_options(scorers: list[str] | None, **given: Any) -> dict[str, Any]:
    claim_stdout()  # before a scorer's file can print
    given["scorers"] = list(map(_scorer_at, scorers)) if scorers else None
    return {name: value for name, value in given.items() if value is not None}


def _scorer_at(address: str) -> Scorer:
    where, name = split_address(address)
    if not name or (where.endswith(".py") and not Path(where).is_file()):
        raise DefinitionError(
            f"There is no scorer {address!r:.200}. Name a function, as in scorers.py:is_polite."
        )
    if not callable(scorer := getattr(load_module(where), name, None)):
        raise DefinitionError(f"{where} has no function {name!r}.")
    return scorer


@contextlib.contextmanager
def _loaded(address: str, model: str | None) -> Iterator[Blueprint]:
    """Two versions have modules of the same names, so each one's own are forgotten after it."""
    known, search_path, where = set(sys.modules), list(sys.path), split_address(address)[0]
    root = Path(where).absolute().parent if where.endswith(".py") else Path.cwd()
    try:
        yield load_app(address, model)
    finally:
        sys.path[:] = search_path
        for name in set(sys.modules) - known:
            top, file = name.partition(".")[0], Path(getattr(sys.modules[name], "__file__", None) or "/")
            if top != "triga" and (file.parent == root or file.is_relative_to(root / top)):
                del sys.modules[name]


def _score(blueprint: Blueprint, cases: Path, options: dict[str, Any]) -> list[Scorecard]:
    check_models(blueprint)
    with _stopping_cleanly():
        return score(blueprint, cases, **options)


@contextlib.contextmanager
def _stopping_cleanly() -> Iterator[None]:
    """A CI server ends a job with SIGTERM, which would leave the store's process and its data behind."""
    before = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, before)


def _failure(path: Path, reasons: list[str], word: str = "FAIL ") -> list[Text]:
    heading = Text.assemble((word, "red"), one_line(str(path), 500))
    return [heading, *(Text(f"  {one_line(reason, 1500)}") for reason in reasons)]


def _tally(cases: int, failed: int, started: float) -> Text:
    text = f"{cases - failed:,} of {count(cases, 'case')} passed in {duration(time.monotonic() - started)}."
    return Text(text, "red" if failed else "green")


def _save(path: Path | None, text: str | None) -> None:
    try:
        if path and text:
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(text, encoding="utf-8", errors="replace")
    except OSError as error:
        raise RequestError(f"{path} cannot be written: {error.strerror}.") from None
