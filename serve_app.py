"""The Ray Serve entrypoint, which wires up the API and the supervisor as deployments."""

# Its imports are absolute so that Serve can load it as a top-level module. Pyright cannot follow them
# to a package that is the root of its repository.
# pyright: reportMissingImports=false

import asyncio
import contextlib
import importlib
import logging
import os
from typing import Any

from fastapi import FastAPI
from ray import serve
from ray.exceptions import RayActorError
from ray.serve.schema import LoggingConfig

from triga.actors.launch_config import LaunchConfig
from triga.actors.ray_launcher import runtime_env_of
from triga.actors.supervisor.actor import ON_HEAD_NODE, end_actors, start_supervisor
from triga.api.application import build_api
from triga.api.server import LocalServer
from triga.api.service import Service
from triga.control_plane.shipping.loading import load_blueprint
from triga.errors import DefinitionError
from triga.runtime.settings import read_settings
from triga.runtime.store.store import Store
from triga.runtime.workers.worker import DRAIN_SECONDS
from triga.stack.cluster import prepare_cluster
from triga.stack.ray_host import run_host

_NAME = "triga"
_QUIET = LoggingConfig(log_level=logging.WARNING, enable_access_log=False)


@serve.deployment(
    max_ongoing_requests=100_000,  # each open event stream is one
    health_check_period_s=1,
    health_check_timeout_s=5,
    graceful_shutdown_timeout_s=1,
    logging_config=_QUIET,
)
@serve.ingress()
class Api:
    """One replica of the HTTP API. `dependencies` only makes Serve deploy those alongside it."""

    async def __init__(self, launch: LaunchConfig, *dependencies: Any) -> None:  # pyright: ignore[reportGeneralTypeIssues]
        assert launch.package
        launch.prepare_process()
        store = Store(launch.address)
        blueprint = await asyncio.to_thread(launch.package.open, store.blobs)
        blueprint.register_model_keys()
        self._api = build_api(Service(store, blueprint, launch.settings, follows_deploys=True))
        # The replica binds the port itself. Serve's proxy costs more CPU than the runs that it forwards,
        # and Serve's direct ingress cannot be relied on to bind its port again after a kill.
        self._server = launch.listen and LocalServer(self._api, *launch.listen, shared=True)

    def __serve_build_asgi_app__(self) -> FastAPI:
        return self._api


@serve.deployment(
    graceful_shutdown_wait_loop_s=0.1,
    graceful_shutdown_timeout_s=DRAIN_SECONDS + 15,
    ray_actor_options={"num_cpus": 0, "resources": ON_HEAD_NODE},
    logging_config=_QUIET,
)
class SupervisorHost:
    """Ties the supervisor and its workers to the life of a Serve application."""

    async def __init__(self, launch: LaunchConfig) -> None:  # pyright: ignore[reportGeneralTypeIssues]
        self._supervisor = start_supervisor(launch)
        if error := await self._supervisor.started.remote():
            end_actors()
            raise error

    async def __del__(self) -> None:
        with contextlib.suppress(RayActorError):  # a successor has replaced it, and has the workers now
            await self._supervisor.stop.remote(DRAIN_SECONDS)
            end_actors()


def app(arguments: dict[str, str]) -> Any:
    """Builds the application for `serve run serve_app:app app=APP` or KubeRay, from TRIGA_* settings."""
    if not (address := arguments.get("app") or os.environ.get("TRIGA_APP")):
        raise DefinitionError("Name the app: `serve run serve_app:app app=shop.py`, or set TRIGA_APP.")
    blueprint = load_blueprint(address)
    launch = prepare_cluster(blueprint, address, read_settings(), listen=None)
    # The deployments come from the package, since a replica could not import this file as `serve_app`.
    deployments: Any = importlib.import_module("triga.serve_app")
    return deployments.api_for(launch).bind(launch, deployments.SupervisorHost.bind(launch))


def api_for(launch: LaunchConfig) -> Any:
    deployment: Any = Api
    options = {"num_cpus": 0, "resources": ON_HEAD_NODE, "runtime_env": runtime_env_of(launch)}
    return deployment.options(num_replicas=launch.settings.replicas, ray_actor_options=options)


def open_port(launch: LaunchConfig) -> None:
    """Deploys the API of a local stack, without Serve's proxy."""
    logging.getLogger("ray.serve").disabled = True  # it would announce the proxy's address
    serve.start(proxy_location="Disabled", logging_config=_QUIET)
    serve.run(api_for(launch).bind(launch), name=_NAME, route_prefix=None)


if __name__ == "__main__":
    from triga import serve_app  # so that replicas import the class, and are not sent a copy

    run_host(serve_app.open_port, lambda: serve.delete(_NAME))
