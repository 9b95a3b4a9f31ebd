"""A workflow on Restate with no model: each step is saved in its server's log."""

from typing import Any

from job import JOB, Result, lookup
from restate_service import Service


async def steps(context: Any, name: str, goal: str) -> Result:
    return "done", [await context.run_typed("lookup", lookup, key=key) for key in range(JOB.calls)]


service = Service(steps)
opened, run = service.opened, service.run
