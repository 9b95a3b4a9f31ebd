"""The routes that delete runs and files."""

from collections.abc import Awaitable

from fastapi import FastAPI

from ..auth.middleware import Served
from ..service import Service

_SCRUB_PATIENCE = 3  # seconds, after which the scrub continues in the background


async def delete_and_scrub(service: Service, deleting: Awaitable[None]) -> None:
    """Awaits a deletion, then has the stores rewrite their files so that the data also leaves the disk."""
    await service.call_store(deleting, is_slow=True)
    scrubber = service.store.deletion.scrubber
    if service.blueprint is None:  # no stack is running, so no archiver would do it later
        await service.call_store(scrubber.scrub(None, at_once=True), is_slow=True)
    else:
        await scrubber.scrub(_SCRUB_PATIENCE)


def add_routes(api: FastAPI) -> None:
    @api.delete("/v1/runs/{run_id}", status_code=204, tags=["runs"])
    async def delete_run(service: Served, run_id: str) -> None:
        """Deletes one of the caller's ended runs, with its forks and the files that only they used."""
        await delete_and_scrub(service, service.store.deletion.delete_run(service.caller, run_id))

    @api.delete("/v1/files/{file_id}", status_code=204, tags=["files"])
    async def delete_file(service: Served, file_id: str) -> None:
        """Deletes one of the caller's files, unless a run that has not ended uses it."""
        await service.call_store(service.store.deletion.delete_file(service.caller, file_id), is_slow=True)
