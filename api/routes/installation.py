"""The routes that show and change what runs: pools, versions and the status."""

import asyncio
import zipfile
from io import BytesIO
from typing import Annotated

from fastapi import FastAPI, Form, UploadFile
from pydantic import ValidationError

from ...control_plane.release import Release
from ...control_plane.shipping import bundles
from ...errors import Conflict, DefinitionError, NotFound, RequestError, explain
from ...runtime.schema.rollouts import Staging
from ...runtime.schema.runs import Page
from ...runtime.schema.status import PoolView, StatusView
from ..auth.middleware import Served
from ..bodies import ScaleRequest
from ..service import Service
from ..status import pools_of, status_of

_REFUSALS = {
    "rollout_under_way": "A rollout is under way. End it with `triga rollout promote` or `rollback` first.",
    "already_current": "That version is the current one, so there is nothing to roll out.",
}


def add_installation_routes(api: FastAPI) -> None:
    @api.get("/v1/status", tags=["operations"])
    async def get_status(service: Served) -> StatusView:
        return await service.ask(status_of(service))

    @api.get("/v1/pools", tags=["operations"])
    async def list_pools(service: Served) -> Page[PoolView]:
        """The tool pools, then the executors, planners and inspectors, of the current version."""
        return Page(items=await service.ask(pools_of(service)))

    @api.put("/v1/pools/{name}", tags=["operations"])
    async def scale_pool(service: Served, name: str, body: ScaleRequest) -> PoolView:
        """It holds across restarts and deploys, until it is deleted. Workers that go drain first."""
        return await _scale(service, name, (body.workers, body.max_workers or body.workers))

    @api.delete("/v1/pools/{name}", tags=["operations"])
    async def reset_pool(service: Served, name: str) -> PoolView:
        """Goes back to the number of workers that it starts with."""
        return await _scale(service, name, None)

    @api.post("/v1/deployments", status_code=202, tags=["operations"])
    async def deploy(
        service: Served,
        release: Annotated[str, Form()],
        bundle: UploadFile,
        staging: Annotated[str | None, Form(description="JSON: an `audience`, and any `thresholds`.")] = None,
    ) -> StatusView:
        """What `triga deploy` sends. Once its workers are up, the version is current, or is a candidate."""
        _check_is_service(service)
        new = _read_release(release, content := await bundle.read())
        assert new.code
        staged = _read_staging(staging) if staging else None
        terms = staged.model_dump(exclude_defaults=True) if staged else {}
        await service.note("deploy", {"version": new.version, "app": new.code.address} | terms)
        await asyncio.to_thread(service.store.blobs.write, f"bundles/{new.code.bundle}", BytesIO(content))
        proposal = service.store.releases.change(
            "propose", new.version, body=new.model_dump_json(), staging=staged
        )
        if (answer := await service.ask(proposal)) != "done":
            raise Conflict(_REFUSALS[answer], code=answer)
        return await service.ask(status_of(service))


def _read_staging(text: str) -> Staging:
    try:
        return Staging.model_validate_json(text)
    except ValidationError as error:
        raise RequestError(f"The staging cannot be used. {explain(error)}") from None


def _read_release(text: str, bundle: bytes) -> Release:
    try:
        release = Release.model_validate_json(text)
    except (ValidationError, DefinitionError) as error:
        fault = explain(error) if isinstance(error, ValidationError) else error.message
        raise RequestError(f"That is no release of this Triga's. {fault}") from None
    if not (
        release.code
        and release.code.bundle == bundles.name_of(bundle)
        and zipfile.is_zipfile(BytesIO(bundle))
    ):
        raise RequestError("The bundle is not the one that the release names.")
    return release


def _check_is_service(service: Service) -> None:
    if not service.app.follows_deploys:
        raise RequestError("That is for a service. This stack was started for its caller's own goals.")


async def _scale(service: Service, name: str, bounds: tuple[int, int] | None) -> PoolView:
    _check_is_service(service)
    worker_groups = {
        group.name: group for group in (await service.ask(service.app.current())).worker_groups if group.name
    }
    if name not in worker_groups:
        raise NotFound(f"There is no pool {name!r:.80}. There are: {', '.join(worker_groups)}.")
    if bounds and bounds[1] > (limit := worker_groups[name].concurrency or bounds[1]):
        raise RequestError(
            f"{name} runs {limit} calls at once, so more than {limit} workers would stand idle."
        )
    await service.note("scale", {"name": name, "workers": bounds})
    await service.ask(service.store.releases.scale(name, bounds))
    return next(pool for pool in await service.ask(pools_of(service)) if pool.name == name)
