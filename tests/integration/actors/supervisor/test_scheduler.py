"""Two schedulers on one real store, told what time it is. tests/e2e has the same on a real clock."""

import asyncio
from datetime import datetime, timedelta

import pytest
from support.apps.front_desk_app import desk, gates

from triga import Schedule
from triga.actors.supervisor.scheduler import Scheduler
from triga.control_plane.intake import Intake
from triga.control_plane.served_app import ServedApp


class Clockwork:
    def __init__(self, service, schedule):
        self._service, self._stack, self._schedule = service, service._stack, schedule
        self._blueprint = desk(triggers=[schedule])._blueprint

    def at(self, *moments):
        """Each moment has new schedulers, as after a restart."""
        store = self._stack.store

        async def fire(moment):
            app = ServedApp(store.releases, self._blueprint, follows_deploys=False)
            schedulers = [Scheduler(store, app, Intake(store, app, self._stack.settings)) for _ in range(2)]
            await asyncio.gather(*(scheduler.fire_due(moment) for scheduler in schedulers))

        for moment in moments:
            self._stack.thread.call(fire(datetime.fromisoformat(str(moment))))

    def runs(self):
        found = [run for run in self._service.runs(limit=1000) if run.user == self._schedule.caller.user]
        return [self._service.get(run.id) for run in found]

    def fired(self):
        return sorted(next(run.events()).data["input"]["scheduled_for"] for run in self.runs())

    def alerts(self):
        return {each.message for each in self._service.admin.alerts() if self._schedule.name in each.message}


@pytest.mark.parametrize(
    ("name", "cron", "night", "fired"),
    [
        ("skipped", "30 2 * * *", "2027-03-27", ["2027-03-28T03:00:00+02:00"]),
        ("repeated", "30 2 * * *", "2027-10-30", ["2027-10-31T02:30:00+02:00"]),
        ("hourly", "30 * * * *", "2027-10-30", [f"2027-10-31T0{time}" for time in (
            "1:30:00+02:00", "2:30:00+01:00", "2:30:00+02:00", "3:30:00+01:00")]),
    ],
)  # fmt: skip
def test_each_time_fires_once_across_a_change_of_the_clocks(service, name, cron, night, fired):
    clockwork = Clockwork(service, Schedule(name, cron, "Go", timezone="Europe/Oslo", overlap=True))
    start = datetime.fromisoformat(f"{night}T23:00Z")
    clockwork.at(*(start + timedelta(minutes=10 * step) for step in range(25)))
    assert clockwork.fired() == fired and clockwork.alerts() == set()


def test_a_crash_between_firing_and_noting_it_fires_nothing_twice(service):
    clockwork, stack = Clockwork(service, Schedule("crash", "@hourly", "Go")), service._stack
    clockwork.at("2027-01-01T08:30Z")
    before = stack.thread.call(stack.store.schedule_cursors.all())["crash"]
    clockwork.at("2027-01-01T09:00Z")
    stack.thread.call(stack.store.schedule_cursors.put("crash", before))
    clockwork.at("2027-01-01T09:05Z")
    assert clockwork.fired() == ["2027-01-01T09:00:00+00:00"]


def test_after_an_outage_only_the_last_time_fires_and_only_if_it_is_recent(service):
    clockwork = Clockwork(service, Schedule("late", "0 9 * * *", "Go", catch_up=600))
    clockwork.at("2027-01-01T08:00Z", "2027-01-04T09:09Z", "2027-01-05T09:11Z")
    assert clockwork.fired() == ["2027-01-04T09:00:00+00:00"]
    assert {message[-21:-11] for message in clockwork.alerts()} == {"2027-01-01", "2027-01-05"}


def test_a_time_is_skipped_while_the_run_before_goes_on(service):
    clockwork = Clockwork(service, Schedule("slow", "@hourly", "hold slow"))
    clockwork.at("2027-01-01T08:30Z", "2027-01-01T09:00Z", "2027-01-01T10:00Z")
    gates["slow"].set()
    [first] = [run.wait() for run in clockwork.runs()]
    clockwork.at("2027-01-01T10:01Z", "2027-01-01T11:00Z")
    assert [time[11:16] for time in clockwork.fired()] == ["09:00", "11:00"]
    assert clockwork.alerts() == {f"The schedule slow skipped a time, since {first.id} has not ended."}
