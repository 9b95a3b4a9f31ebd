"""`triga eval`. Its replay is also the gate of `triga deploy --gate`."""

import contextlib
import signal
import sys
import time
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from rich.text import Text

from .. import options as o
from ..render.terminal import count, duration, echo, echo_styled, echo_table, log, one_line, reserve_stdout

if TYPE_CHECKING:
    from ...control_plane.versions.blueprint import Blueprint
    from ...evals import Scorecard
    from ...evals.scoring import Scorer

group = typer.Typer(help="Test an app on runs that were recorded.", no_args_is_help=True)

Cases = Annotated[Path, o.argument("DIR", "A folder of cases, or one case.")]
Repeat = Annotated[
    int | None, typer.Option(min=1, max=100, metavar="N", help="Trials of each case. Default: 1.")
]
Scorers = Annotated[
    list[str] | None, o.option("scorer", "FILE.py:NAME", "A function of a trial. Repeatable.")
]
MinScore = Annotated[
    float | None, typer.Option(min=0, max=1, metavar="X", help="What each score must reach. Default: 0.8.")
]
Parallel = Annotated[
    int | None, typer.Option(min=1, max=500, metavar="N", help="Trials at once. Default: 8.")
]


@group.command()
def add(
    app: o.App,
    run_id: o.RunId,
    to: Annotated[Path, o.option("to", "DIR", "The folder of cases.")],
    name: Annotated[str | None, typer.Option(metavar="NAME", help="Of the case's file.")] = None,
    keep: Annotated[list[str] | None, o.option("keep", "VALUE", "Do not redact this. Repeatable.")] = None,
    with_files: Annotated[bool, o.option("with-files", None, "Keep files' content, unredacted.")] = False,
    model: o.Model = None,
    url: o.Url = None,
    data: o.Data = None,
) -> None:
    """Turn a run into a redacted golden case. APP must be the version that it ran on."""
    from ...evals import add_case
    from ..apps import load_app

    blueprint = load_app(app, model)
    with o.locate(url, data).run(run_id) as (run, _):
        echo(str(add_case(blueprint, run, to, name=name, keep=keep or (), with_files=with_files)))
    log("Read it before you commit it: names, addresses and the content of files are not redacted.", "dim")


@group.command()
def run(
    app: o.App,
    cases: Cases,
    junit: Annotated[Path | None, o.option("junit", "FILE", "Also write JUnit XML.")] = None,
    accept: Annotated[bool, o.option("accept", None, "Write today's prompts into the cases.")] = False,
    live: Annotated[bool, o.option("live", None, "Ask the real model, and score it.")] = False,
    model: o.Model = None,
    repeat: Repeat = None,
    scorers: Scorers = None,
    min_score: MinScore = None,
    parallel: Parallel = None,
) -> None:
    """Replay cases with no model and no real tool. Exits with 1 if any differs, and 2 on misuse."""
    from ...errors import RequestError
    from ..apps import load_app

    blueprint = load_app(app, model)
    options = _scoring_options(scorers, repeat=repeat, min_score=min_score, parallel=parallel)
    if options and not live:
        raise RequestError("--repeat, --scorer, --min-score and --parallel are for --live.")
    if accept and live:
        raise RequestError("--accept is for a replay. Look at --live first, then accept without it.")
    if live:
        raise typer.Exit(0 if _run_live(blueprint, cases, options, junit) else 1)
    raise typer.Exit(0 if replay_cases(blueprint, cases, junit, accept=accept) else 1)


def replay_cases(
    blueprint: "Blueprint", cases: Path, junit: Path | None = None, accept: bool = False
) -> bool:
    """Returns whether every case passes. Raises `RequestError` if there is none, or one is invalid."""
    from ...evals import replay
    from ...evals.reports.junit import junit_xml

    started = time.monotonic()
    with _sigterm_as_interrupt():
        results = replay(blueprint, cases, accept=accept)
    failed = [result for result in results if not result.passed]
    lines = [line for result in failed for line in _failure_lines(result.path, [str(result.difference)])]
    for change, n in Counter(change for result in results for change in result.prompt_changes).items():
        lines.append(Text.assemble(("CHANGED ", "yellow"), f"{one_line(change, 500)} ({count(n, 'case')})"))
    lines += [Text(f"ACCEPTED {one_line(str(result.path), 500)}") for result in results if result.accepted]
    echo_styled([*lines, _tally(len(results), len(failed), started)])
    if any(r.prompt_changes or (r.difference and r.difference.place.startswith("prompts")) for r in results):
        log("Recorded replies say nothing of a changed prompt. Try it with --live; keep it with --accept.")
    if junit:
        _save(junit, junit_xml(results))
    return not failed


def _run_live(blueprint: "Blueprint", cases: Path, options: dict[str, Any], junit: Path | None) -> bool:
    from ...evals.reports.junit import junit_xml
    from ...evals.scoring import format_measure, measures_of

    started = time.monotonic()
    cards = _score(blueprint, cases, options)
    rows = {str(card.path): measures_of(card.trials) for card in cards}
    rows["mean"] = measures_of([trial for card in cards for trial in card.trials])
    cells = [
        [name, *(format_measure(*measure) for measure in measures.items())] for name, measures in rows.items()
    ]
    echo_table(["case", *rows["mean"]], cells)
    failed = [card for card in cards if not card.passed]
    lines = [line for card in failed for line in _failure_lines(card.path, list(card.faults()))]
    echo_styled([*lines, _tally(len(cards), len(failed), started)])
    if junit:
        _save(junit, junit_xml(cards))
    return not failed


@group.command()
def compare(
    app: o.App,
    cases: Cases,
    other: Annotated[str | None, o.option("with", "APP", "The second version.")] = None,
    models: Annotated[list[str] | None, o.option("model", "PROVIDER:NAME", "Twice, to compare two.")] = None,
    html: Annotated[Path | None, o.option("html", "FILE", "Also write a page.")] = None,
    repeat: Repeat = None,
    scorers: Scorers = None,
    min_score: MinScore = None,
    parallel: Parallel = None,
) -> None:
    """Score two versions or two models live. Exits with 1 if a case passes only on the first."""
    from ...evals.reports.page import comparison_page, summary_rows

    options = _scoring_options(scorers, repeat=repeat, min_score=min_score, parallel=parallel)
    sides = _sides(app, other, models or [])
    for side in sides.values():  # both are checked first, so that a broken second wastes no model calls
        with _isolated_app(*side) as blueprint:
            blueprint.check_models()
    cards, is_scripted = {}, False
    for name, side in sides.items():
        with _isolated_app(*side) as blueprint:
            cards[name] = _score(blueprint, cases, options)
            is_scripted |= any(model.name == "scripted" for model in blueprint.models())
    echo_table(["measure", *cards, "change"], [list(row[:4]) for row in summary_rows(cards)])
    pairs = list(zip(*cards.values(), strict=True))
    worse = [new for old, new in pairs if old.passed and not new.passed]
    better = [new for old, new in pairs if new.passed and not old.passed]
    lines = [line for card in worse for line in _failure_lines(card.path, list(card.faults()), "NOW FAILS ")]
    lines += [Text.assemble(("NOW PASSES ", "green"), one_line(str(card.path))) for card in better]
    if lines:
        echo_styled(lines)
    if html:
        _save(html, comparison_page(cards, "The model is scripted." if is_scripted else ""))
    raise typer.Exit(1 if worse else 0)


def _sides(app: str, other: str | None, models: list[str]) -> dict[str, tuple[str, str | None]]:
    """Returns the two (app, model override) pairs to compare, each named for what differs between them."""
    from ...errors import RequestError

    if len(models) > 2 or not (other or len(models) == 2):
        raise RequestError("Compare two versions with --with APP, or two models by giving --model twice.")
    first, second = (app, models[0] if models else None), (other or app, models[-1] if models else None)
    differing = [n for n in (0, 1) if first[n] != second[n]]
    names = [" on ".join(str(side[n]) for n in differing) for side in (first, second)]
    return dict(zip(names if differing else ["first", "second"], (first, second), strict=True))


def _scoring_options(scorers: list[str] | None, **given: Any) -> dict[str, Any]:
    reserve_stdout()  # before a scorer's file can print
    given["scorers"] = list(map(_load_scorer, scorers)) if scorers else None
    return {name: value for name, value in given.items() if value is not None}


def _load_scorer(address: str) -> "Scorer":
    from ...control_plane.shipping.loading import load_module, split_address
    from ...errors import DefinitionError

    module, name = split_address(address)
    if not name or (module.endswith(".py") and not Path(module).is_file()):
        raise DefinitionError(
            f"There is no scorer {address!r:.200}. Name a function, as in scorers.py:is_polite."
        )
    scorer = getattr(load_module(module), name, None)
    if not callable(scorer):
        raise DefinitionError(f"{module} has no function {name!r}.")
    return scorer


@contextlib.contextmanager
def _isolated_app(address: str, model: str | None) -> "Iterator[Blueprint]":
    """Loads an app and unloads its own modules afterwards, since two versions share their module names."""
    from ...control_plane.shipping.loading import split_address
    from ..apps import load_app

    loaded_before, search_path, module = set(sys.modules), list(sys.path), split_address(address)[0]
    root = Path(module).absolute().parent if module.endswith(".py") else Path.cwd()
    try:
        yield load_app(address, model)
    finally:
        sys.path[:] = search_path
        for name in set(sys.modules) - loaded_before:
            top, file = name.partition(".")[0], Path(getattr(sys.modules[name], "__file__", None) or "/")
            if top != "triga" and (file.parent == root or file.is_relative_to(root / top)):
                del sys.modules[name]


def _score(blueprint: "Blueprint", cases: Path, options: dict[str, Any]) -> "list[Scorecard]":
    from ...evals import score
    from ..apps import check_models

    check_models(blueprint)
    with _sigterm_as_interrupt():
        return score(blueprint, cases, **options)


@contextlib.contextmanager
def _sigterm_as_interrupt() -> Iterator[None]:
    """Treats SIGTERM, with which CI ends a job, like Ctrl-C, so that Redis and its data are cleaned up."""
    previous = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, previous)


def _failure_lines(path: Path, reasons: list[str], label: str = "FAIL ") -> list[Text]:
    heading = Text.assemble((label, "red"), one_line(str(path), 500))
    return [heading, *(Text(f"  {one_line(reason, 1500)}") for reason in reasons)]


def _tally(cases: int, failed: int, started: float) -> Text:
    text = f"{cases - failed:,} of {count(cases, 'case')} passed in {duration(time.monotonic() - started)}."
    return Text(text, "red" if failed else "green")


def _save(path: Path, text: str) -> None:
    from ...errors import RequestError

    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text, encoding="utf-8", errors="replace")
    except OSError as error:
        raise RequestError(f"{path} cannot be written: {error.strerror}.") from None
