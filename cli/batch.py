"""`triga submit --batch`: many goals, a few at a time, with their progress on disk."""

import asyncio
import contextlib
import csv
import hashlib
import json
import os
import secrets
from collections import Counter
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TimeRemainingColumn

from ..client.async_client import AsyncClient
from ..errors import Forbidden, NotFound, Overloaded, RequestError, Unavailable
from ..runtime.schema.runs import ENDED
from ..utils.private_paths import make_file
from .batch_files import Row, read_batch
from .outcome import FAILED, SUCCEEDED, WAITING
from .places import Search
from .terminal import answer, as_cell, console, say

_COLUMNS = ["line", "goal", "status", "output", "error", "run_id"]
_OUTAGE_TRIES = 60
_OF_EVERY_ROW = ("unknown_entry", "webhook_not_allowed")


class Ledger:
    """What has become of each row, appended as it happens. A row is known by its content, not its place."""

    def __init__(self, path: Path, terms: dict[str, Any]) -> None:
        self.known: dict[str, dict[str, Any]] = {}
        for line in path.read_bytes().splitlines() if path.exists() else ():
            with contextlib.suppress(ValueError):  # a kill may have cut it short
                self.known |= json.loads(line)
        has_begun = len(self.known) > 1
        if has_begun and (
            changed := [name for name in terms if terms[name] != self.known["batch"].get(name)]
        ):
            raise RequestError(
                f"This batch was begun with another {changed[0]}. Give the same to go on, or other --results "
                "to run every row again."
            )
        make_file(path)
        self._file = path.open("a", encoding="utf-8")
        self._file.write("\n")
        if not has_begun:  # its ID stays, since a goal may have been accepted just before a kill
            self.note("batch", terms | {"id": self.known.get("batch", {}).get("id") or secrets.token_hex(8)})

    def note(self, key: str, facts: dict[str, Any]) -> None:
        self.known[key] = facts
        print(json.dumps({key: facts}), file=self._file, flush=True)

    def close(self) -> None:
        self._file.close()


def submit_batch(
    search: Search,
    source: Path,
    template: str | None,
    results: Path | None,
    parallel: int,
    options: dict[str, Any],
) -> int:
    rows = dict(_keyed(read_batch(source, template)))
    results = results or source.with_name(f"{source.stem}.results.jsonl")
    progress = results.with_name(f"{results.name}.progress")
    if results.suffix.lower() not in (".csv", ".jsonl"):
        raise RequestError(f"--results is a .jsonl or a .csv file, not {results.name!r:.80}.")
    if results.exists() and not progress.exists():
        raise RequestError(
            f"{results} exists, and is not of a batch that can go on. Name another with --results."
        )
    with contextlib.ExitStack() as exits:
        place = exits.enter_context(search.service())
        try:
            exits.enter_context(FileLock(f"{progress}.lock", timeout=0))
            ledger = exits.enter_context(contextlib.closing(Ledger(progress, options | {"goal": template})))
        except Timeout:
            raise RequestError(f"Another command is writing {results}.") from None
        except OSError as error:
            raise RequestError(
                f"{results} cannot be written: {error.strerror}. Name another with --results."
            ) from None
        exits.callback(_write_results, results, rows, ledger)
        client = AsyncClient(place.client.url, token=place.client._client._token)
        try:
            with _bar(len(rows)) as advance:
                asyncio.run(_work_through(client, rows, ledger, parallel, options, advance))
        except (KeyboardInterrupt, Unavailable):
            say("Its runs go on. The same command takes the batch up again.")
            raise
    counts = Counter(ledger.known[key]["status"] for key in rows)
    answer(
        f"{', '.join(f'{number} {status}' for status, number in sorted(counts.items()))}. Results: {results}"
    )
    if counts["waiting"]:
        say("`triga decide` lists what waits for a person. The same command then collects those results.")
    return FAILED if counts.keys() - {"succeeded", "waiting"} else WAITING if counts["waiting"] else SUCCEEDED


def _keyed(rows: list[Row]) -> Iterator[tuple[str, Row]]:
    seen: Counter[str] = Counter()
    for row in rows:
        digest = hashlib.sha256(json.dumps([row.goal, row.input], sort_keys=True).encode()).hexdigest()[:24]
        seen[digest] += 1
        yield f"{digest}-{seen[digest]}", row


async def _work_through(
    client: AsyncClient,
    rows: dict[str, Row],
    ledger: Ledger,
    parallel: int,
    options: dict[str, Any],
    advance: Callable[[], None],
) -> None:
    left = iter(rows.items())

    async def keep_busy() -> None:
        for key, row in left:
            if ledger.known.get(key, {}).get("status") not in ENDED:
                ledger.note(key, await _see_through(client, key, row, ledger, options))
            advance()

    async with client:
        await asyncio.gather(*(keep_busy() for _ in range(parallel)))


async def _see_through(
    client: AsyncClient, key: str, row: Row, ledger: Ledger, options: dict[str, Any]
) -> dict[str, Any]:
    run_id = ledger.known.get(key, {}).get("run_id")
    try:
        run = await (
            client.get(run_id)
            if run_id
            else _submit(client, f"{ledger.known['batch']['id']}-{key}", row, options)
        )
    except RequestError as error:
        if isinstance(error, Forbidden) or error.code in _OF_EVERY_ROW:
            raise
        status = "lost" if isinstance(error, NotFound) else "refused"
        return {"status": status, "error": error.message, "run_id": run_id}
    ledger.note(key, {"status": "running", "run_id": run.id})
    await run.wait()
    output = run.to_dict()["output"]
    return {
        "status": run.status,
        "output": output,
        "error": run.error and run.error.message,
        "run_id": run.id,
    }


async def _submit(client: AsyncClient, key: str, row: Row, options: dict[str, Any]) -> Any:
    """The key makes it safe to repeat, here and after a kill."""
    outage = 0
    while True:
        try:
            return await client.submit(row.goal, input=row.input, idempotency_key=key, **options)
        except Overloaded as error:
            await asyncio.sleep(error.retry_after)
        except Unavailable:
            if (outage := outage + 1) == _OUTAGE_TRIES:
                raise
            await asyncio.sleep(1)


@contextlib.contextmanager
def _bar(total: int) -> Iterator[Callable[[], None]]:
    """In a pipe, it is a line for each tenth."""
    is_live = console.file.isatty()
    with Progress(
        BarColumn(), MofNCompleteColumn(), TimeRemainingColumn(), console=console, disable=not is_live
    ) as bar:
        task = bar.add_task("", total=total)

        def advance() -> None:
            bar.advance(task)
            if not is_live and (done := int(bar.tasks[0].completed)) % max(1, total // 10) == 0:
                say(f"{done} of {total}")

        yield advance


def _write_results(path: Path, rows: dict[str, Row], ledger: Ledger) -> None:
    """In the order of the input."""
    draft, as_csv = path.with_name(f".{path.name}"), path.suffix.lower() == ".csv"
    with draft.open("w", encoding="utf-8-sig" if as_csv else "utf-8", errors="replace", newline="") as target:
        table = csv.writer(target)
        if as_csv:
            table.writerow(_COLUMNS)
        for key, row in rows.items():
            facts = {"line": row.line, "goal": row.goal, "status": "not submitted"} | ledger.known.get(
                key, {}
            )
            record = {name: facts.get(name) for name in _COLUMNS}
            if as_csv:
                table.writerow(map(as_cell, record.values()))
            else:
                print(json.dumps(record, ensure_ascii=False), file=target)
    os.replace(draft, path)
