"""What the commands of operators do."""

import csv
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, TextIO, TypeVar

from pydantic import BaseModel

from ..client.admin import Admin
from ..errors import RequestError
from ..runtime.schema.admin import AuditRow
from .places import Search
from .terminal import answer, answer_json, answer_table, as_cell, count, say

M = TypeVar("M", bound=BaseModel)

_PAGE = 1000


def list_keys(search: Search, *, as_json: bool) -> None:
    with search.installation() as place:
        found = place.client.admin.api_keys()
    _list(
        found,
        ["key", "user", "tenant", "scopes", "created", "expires", "revoked"],
        lambda k: [k.id, k.user, k.tenant, " ".join(k.scopes), k.created_at, k.expires_at, k.revoked_at],
        "There are no keys. `triga keys create USER` makes one.",
        as_json,
    )


def create_key(
    search: Search, user: str, tenant: str | None, scopes: list[str], days: float | None, *, as_json: bool
) -> None:
    with search.installation(may_create=True) as place:
        key = place.client.admin.create_key(user, tenant=tenant, scopes=scopes, days=days)
    if as_json:
        return answer_json(key.model_dump(mode="json"))
    answer(key.token)
    return say(f"That is {key.id}, and it cannot be shown again. Clients read it from TRIGA_TOKEN.", "dim")


def revoke_key(search: Search, key_id: str) -> None:
    with search.installation() as place:
        place.client.admin.revoke_key(key_id)
    answer(f"{key_id} is revoked.")


def list_audit(search: Search, filters: dict[str, Any], limit: int, *, as_json: bool) -> None:
    with search.installation() as place:
        found = place.client.admin.audit(limit=limit, **filters)
    _list(
        found,
        ["row", "time", "kind", "user", "tenant", "agent", "action", "outcome", "ms", "run", "arguments"],
        lambda r: [
            r.seq,
            r.at,
            r.kind,
            r.user,
            r.tenant,
            r.agent,
            r.action,
            r.outcome,
            r.ms,
            r.run_id,
            r.args,
        ],
        "No audit row matches.",
        as_json,
    )


def export_audit(search: Search, filters: dict[str, Any], path: Path) -> None:
    if (form := path.suffix.lower()) not in (".csv", ".jsonl"):
        raise RequestError(f"--export writes a .jsonl or a .csv file, not {path.name!r:.80}.")
    try:
        # Without its byte order mark, a spreadsheet misreads UTF-8.
        target = path.open("x", encoding="utf-8-sig" if form == ".csv" else "utf-8", newline="")
    except OSError as error:
        raise RequestError(f"{path} cannot be written: {error.strerror}. Name another file.") from None
    try:
        with target, search.installation() as place:
            written = _write_rows(_every_row(place.client.admin, filters), target, as_csv=form == ".csv")
    except BaseException:
        path.unlink()  # part of an audit must not pass for the whole
        raise
    answer(f"Wrote {count(written, 'row')} to {path}.")


def _every_row(admin: Admin, filters: dict[str, Any]) -> Iterator[AuditRow]:
    after = None
    while page := admin.audit(limit=_PAGE, after=after, **filters):
        yield from page
        after = page[-1].seq


def _write_rows(rows: Iterator[AuditRow], target: TextIO, *, as_csv: bool) -> int:
    table, written = csv.writer(target), 0
    if as_csv:
        table.writerow(AuditRow.model_fields)
    for row in rows:
        if as_csv:
            table.writerow(map(as_cell, row.model_dump(mode="json").values()))
        else:
            target.write(f"{row.model_dump_json()}\n")
        written += 1
    return written


def verify_audit(search: Search, *, as_json: bool) -> bool:
    with search.installation() as place:
        check = place.client.admin.verify_audit()
    if as_json:
        answer_json(check.model_dump(mode="json"))
    elif check.intact:
        answer(f"The audit is intact: {count(check.rows, 'row')}.")
        say(f"Row {check.last_seq} has the hash {check.last_hash}.", "dim")
    else:
        answer(f"The audit is broken. {check.fault}")
    return check.intact


def show_usage(search: Search, by: list[Any], within: dict[str, Any], *, as_json: bool) -> None:
    with search.installation() as place:
        found = place.client.admin.usage(by := by or ["tenant"], **within)
    _list(
        found,
        [*by, "calls", "input", "output", "usd"],
        lambda row: [
            *(str(getattr(row, group)) for group in by),
            *(f"{number:,}" for number in (row.model_calls, row.input_tokens, row.output_tokens)),
            f"{row.cost_usd:,.4f}" + " + ?" * bool(row.uncharged_calls),
        ],
        "No model has been called in that time.",
        as_json,
    )
    if estimated := sum(row.estimated_calls for row in found):
        say(f"The tokens of {count(estimated, 'call')} that broke off are an estimate.", "dim")
    if uncharged := sum(row.uncharged_calls for row in found):
        say(f"{count(uncharged, 'call')} had no price. Pass Model(input_price=, output_price=).", "dim")


def show_rates(search: Search, name: str | None, rate: str | None, *, as_json: bool) -> None:
    if name is not None and rate is None:
        raise RequestError(f"Give the new rate, such as 10/s, or `reset`: triga rates {name:.80} 10/s")
    with search.service() as place:
        admin = place.client.admin
        found = admin.rates() if name is None else [admin.set_rate(name, None if rate == "reset" else rate)]
    _list(
        found,
        ["name", "rate", "declared", "backed off to", "waiting"],
        lambda r: [r.name, r.rate, r.declared, f"{r.share:.0%}" if r.share < 1 else None, r.waiting or None],
        "",
        as_json,
    )


def list_alerts(search: Search, limit: int, *, as_json: bool) -> None:
    with search.installation() as place:
        found = place.client.admin.alerts(limit=limit)
    _list(
        found,
        ["time", "kind", "tenant", "run", "message"],
        lambda alert: [alert.at, alert.kind, alert.tenant, alert.run_id, alert.message],
        "There are no alerts.",
        as_json,
    )


def list_schedules(search: Search, *, as_json: bool) -> None:
    with search.service() as place:
        found = place.client.admin.schedules()
    _list(
        found,
        ["name", "cron", "zone", "entry", "next", "last run"],
        lambda each: [each.name, each.cron, each.timezone, each.entry, each.next_at, each.last_run_id],
        "The app has no schedule. Give it one with App(triggers=[Schedule(...)]).",
        as_json,
    )


def _list(
    items: Sequence[M], heading: list[str], cells: Callable[[M], list[Any]], if_none: str, as_json: bool
) -> None:
    if as_json:
        return answer_json([item.model_dump(mode="json") for item in items])
    if not items:
        return say(if_none)
    return answer_table(heading, list(map(cells, items)))
