"""`Schedule` and `GoalStream`, which submit goals to a service without a call to its API."""

from collections.abc import Iterator, Sequence
from dataclasses import KW_ONLY, dataclass, field
from datetime import UTC, datetime, timedelta
from itertools import dropwhile
from typing import Any
from zoneinfo import ZoneInfo

from cronsim import CronSim, CronSimError
from pydantic import ValidationError

from ..collaboration.definitions import Entry
from ..collaboration.workflow import SCHEDULED_FOR, Workflow
from ..errors import DefinitionError, explain
from ..runtime.agent import check_types
from ..tools.checks import check_name, is_positive
from ..tools.identity import Identity
from .requests import RunRequest

_LONGEST_CATCH_UP = 12 * 3600  # well within the life of the idempotency key that guards a firing
_NICKNAMES = {
    "@hourly": "0 * * * *",
    "@daily": "0 0 * * *",
    "@midnight": "0 0 * * *",
    "@weekly": "0 0 * * 0",
    "@monthly": "0 0 1 * *",
    "@yearly": "0 0 1 1 *",
    "@annually": "0 0 1 1 *",
}


@dataclass(frozen=True)
class Schedule:
    """Submits `goal` at each time that `cron` names, once across the cluster.

    Args:
        input: A workflow's parameters, or data to go with the goal. `scheduled_for` is added to it.
        timezone: The IANA name of the zone that `cron` is read in.
        run_as: The identity that owns the runs. By default, the user `schedule:NAME`, with no scopes.
        catch_up: How many seconds late a run may start, as after an outage. Only the last missed time runs.
        overlap: Whether a run may start while the previous one is unfinished.
        webhook: A URL that is notified when a run ends or waits.
    """

    name: str
    cron: str
    goal: str = ""
    _: KW_ONLY
    input: dict[str, Any] | None = field(default=None, hash=False)
    timezone: str = "UTC"
    entry: str | None = None
    run_as: Identity | None = None
    catch_up: float = 3600
    overlap: bool = False
    webhook: str | None = None

    def __post_init__(self) -> None:
        check_name("a schedule", self.name)
        owner = f"Schedule {self.name!r}"
        check_types(owner, cron=(self.cron, str), timezone=(self.timezone, str), overlap=(self.overlap, bool))
        check_types(owner, run_as=(self.run_as, Identity | None), input=(self.input, dict | None))
        if not is_positive(self.catch_up) or not 10 <= self.catch_up <= _LONGEST_CATCH_UP:
            raise DefinitionError(f"{owner}: catch_up must be from 10 to {_LONGEST_CATCH_UP} seconds.")
        try:
            ZoneInfo(self.timezone)
        except (KeyError, ValueError, OSError):
            raise DefinitionError(
                f'{owner}: {self.timezone!r:.80} is no time zone. Give an IANA name, such as "Europe/Oslo".'
            ) from None
        _check_nickname(owner, self.cron.strip().lower())
        try:
            self.request(next(self.times_after(datetime.now(UTC))))
        except (CronSimError, StopIteration) as error:
            raise DefinitionError(
                f"{owner}: {self.cron!r:.80} names no time ({str(error) or 'It never comes'}). "
                'Give minute, hour, day, month and weekday, such as "0 9 * * MON".'
            ) from None
        except ValidationError as error:
            raise DefinitionError(f"{owner}: {explain(error)}.") from None

    @property
    def caller(self) -> Identity:
        return self.run_as or Identity(user=f"schedule:{self.name}")

    def times_after(self, moment: datetime) -> Iterator[datetime]:
        """Yields the firing times in UTC. Local times compare by the wall clock, which can repeat an hour."""
        cron = _NICKNAMES.get(self.cron.strip().lower(), self.cron)
        start = (moment.astimezone(UTC) - timedelta(minutes=1)).astimezone(ZoneInfo(self.timezone))
        # CronSim handles daylight saving only for five-field expressions, so the seconds are added here.
        seconds = [timedelta(seconds=second) for second in sorted(CronSim(cron, start).seconds)]
        minutes = CronSim(" ".join(cron.split()[-5:]), start)
        times = (minute.astimezone(UTC) + second for minute in minutes for second in seconds)
        return dropwhile(lambda each: each <= moment, times)

    def request(self, due: datetime) -> RunRequest:
        input = (self.input or {}) | {SCHEDULED_FOR: due.astimezone(ZoneInfo(self.timezone)).isoformat()}
        fields = {"goal": self.goal, "entry": self.entry, "input": input, "webhook": self.webhook}
        return RunRequest.model_validate(fields)


def _check_nickname(owner: str, cron: str) -> None:
    if cron == "@reboot":
        raise DefinitionError(
            f"{owner}: @reboot names no time, and a service's processes restart one by one. "
            "Submit the goal from the script that starts the service."
        )
    if cron.startswith("@") and cron not in _NICKNAMES:
        raise DefinitionError(f"{owner}: {cron!r:.80} is none of cron's nicknames: {', '.join(_NICKNAMES)}.")


@dataclass(frozen=True)
class GoalStream:
    """Submits each entry of the Redis stream `name`, and answers in the stream `NAME:replies`.

    Args:
        entry: The agent or team, for entries that name none.
        run_as: The identity that owns the runs. By default, the user `stream:NAME`, with no scopes.
    """

    name: str
    _: KW_ONLY
    entry: str | None = None
    run_as: Identity | None = None

    def __post_init__(self) -> None:
        check_types("GoalStream", name=(self.name, str), run_as=(self.run_as, Identity | None))
        if not 0 < len(self.name) <= 200 or not self.name.isprintable() or self.name.startswith("triga:"):
            raise DefinitionError(
                f"GoalStream {self.name!r:.80}: give a key of up to 200 characters, outside Triga's `triga:`."
            )

    @property
    def caller(self) -> Identity:
        return self.run_as or Identity(user=f"stream:{self.name}")


Trigger = Schedule | GoalStream


def _check_request(owner: str, schedule: Schedule, entry: Entry) -> None:
    if not isinstance(entry, Workflow):
        if not schedule.goal.strip():
            raise DefinitionError(f"{owner}: goal: Say what is to be done; it is empty.")
        return
    given, needed = {*(schedule.input or ()), SCHEDULED_FOR}, entry.signature.schema.get("required", ())
    if wrong := {*needed} - given or given - {*entry.signature.names, SCHEDULED_FOR}:
        names = ", ".join(entry.signature.names) or "none"
        raise DefinitionError(
            f"{owner}: its input= is wrong about {min(wrong)!r}. The parameters are: {names}."
        )


def check_triggers(triggers: Sequence[Trigger], entries: dict[str, Entry]) -> None:
    """Validates an app's triggers against its entries, of which the first is the default."""
    scopes = {name: entry.requires for name, entry in entries.items()}
    if not isinstance(triggers, list | tuple) or not all(isinstance(each, Trigger) for each in triggers):
        raise DefinitionError("App: triggers must be a list of Schedule and GoalStream.")
    seen: set[str] = set()
    for trigger in triggers:
        owner, entry = f"{type(trigger).__name__} {trigger.name!r}", trigger.entry or next(iter(scopes))
        if owner in seen:
            raise DefinitionError(f"The App has {owner} twice. Rename one.")
        seen.add(owner)
        if entry not in scopes:
            raise DefinitionError(f"{owner} names the entry {entry!r}, but the App has: {', '.join(scopes)}.")
        if isinstance(trigger, Schedule):
            _check_request(owner, trigger, entries[entry])
        if not trigger.caller.has(scopes[entry]):
            raise DefinitionError(
                f"{owner}: {entry} needs the scope {scopes[entry]!r}. Give run_as=Identity(user=, scopes=)."
            )
