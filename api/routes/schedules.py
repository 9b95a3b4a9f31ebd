"""The route that shows the schedules."""

from fastapi import FastAPI

from ...runtime.access import READ_RECORDS
from ...runtime.schema.runs import Page
from ...runtime.schema.status import ScheduleView
from ..auth.middleware import Served


def add_schedule_route(api: FastAPI) -> None:
    @api.get("/v1/schedules", tags=["operations"])
    async def list_schedules(service: Served) -> Page[ScheduleView]:
        """Those of the current version."""
        app, store = (await service.ask(service.app.current())).catalogue, service.store
        now, schedule_cursors = (
            await service.ask(store.now()),
            await service.ask(store.schedule_cursors.all()),
        )
        return Page(
            items=[
                ScheduleView(
                    name=schedule.name,
                    cron=schedule.cron,
                    timezone=schedule.timezone,
                    entry=app.entry(schedule.entry).name,
                    next_at=next(schedule.times_after(now), None),
                    last_run_id=schedule_cursors[schedule.name].run_id
                    if schedule.name in schedule_cursors
                    else None,
                )
                for schedule in app.schedules
                if READ_RECORDS.allows(service.caller, schedule.caller)
            ]
        )
