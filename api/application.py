"""The whole HTTP API, put together."""

import asyncio
import importlib
from importlib.metadata import version

from fastapi import Depends, FastAPI
from fastapi_offline import FastAPIOffline
from starlette.requests import HTTPConnection
from starlette.routing import Route
from starlette.types import Receive, Scope, Send

from .auth.middleware import AccessMiddleware, service_in
from .compat.chat import add_chat_routes
from .console.routes import add_console_routes
from .health import Health
from .problems import answer_with_problems, documented_problems
from .queries import check_query
from .routes.admin import add_operator_routes
from .routes.deletion import add_deletion_routes
from .routes.forks import add_fork_route
from .routes.installation import add_installation_routes
from .routes.memories import add_memory_routes
from .routes.rollouts import add_rollout_routes
from .routes.runs import add_run_routes
from .routes.schedules import add_schedule_route
from .routes.sessions import add_session_routes
from .routes.websocket import add_socket_route
from .service import Service

_ROUTES = (
    add_run_routes,
    add_session_routes,
    add_deletion_routes,
    add_memory_routes,
    add_operator_routes,
    add_installation_routes,
    add_rollout_routes,
    add_console_routes,
    add_fork_route,
    add_chat_routes,
    add_socket_route,
    add_schedule_route,
)


def build_api(service: Service, *, is_private: bool = False) -> FastAPI:
    """A private API answers only the owner of its data, whatever the app's `auth`."""
    # FastAPI's own /docs page would load its scripts from a CDN.
    api = FastAPIOffline(
        title="Triga",
        version=version("triga"),
        redoc_url=None,
        dependencies=[Depends(check_query)],
        responses=documented_problems(),
        generate_unique_id_function=lambda route: route.name,
    )
    answer_with_problems(api)
    api.add_middleware(AccessMiddleware, service=service, routes=api.router.routes, is_private=is_private)
    for add_routes in _ROUTES:
        add_routes(api)
    api.router.routes.append(Route("/mcp", _Mcp()))
    _probes(api, Health(service))
    return api


class _Mcp:
    """The SDK takes a second to import, which is spent at its first use, and off the event loop."""

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        await check_query(HTTPConnection(scope))
        module = await asyncio.to_thread(importlib.import_module, ".compat.mcp_server", __package__)
        await module.McpEndpoint(service_in(scope))(scope, receive, send)


def _probes(api: FastAPI, health: Health) -> None:
    @api.get("/healthz", tags=["operations"])
    async def healthz() -> dict[str, str]:
        """200 while the API itself is up."""
        return {"status": "ok"}

    @api.get("/readyz", tags=["operations"])
    async def readyz() -> dict[str, str]:
        """200 only while the store answers and each role is consuming."""
        await health.check_ready()
        return {"status": "ready"}
