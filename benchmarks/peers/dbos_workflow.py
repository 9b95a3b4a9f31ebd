"""A workflow on DBOS with no model: each step is saved in PostgreSQL."""

# pyright: reportMissingImports=false

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from dbos import DBOS, SetWorkflowID
from job import JOB, Result, lookup

DBOS(
    config={
        "name": "steps",
        "system_database_url": JOB.store,
        "executor_id": f"process-{JOB.process}",
        "enable_otlp": False,
        "log_level": "WARNING",
    }
)
step = DBOS.step()(lookup)


@DBOS.workflow()
async def steps() -> Result:
    return "done", [await step(key) for key in range(JOB.calls)]


@asynccontextmanager
async def opened() -> AsyncIterator[None]:
    DBOS.launch()
    try:
        yield
    finally:
        DBOS.destroy()


async def run(name: str, goal: str) -> Result:
    with SetWorkflowID(name):
        return await steps()
