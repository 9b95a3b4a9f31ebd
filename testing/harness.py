"""`TestApp`: an app in this process, on data that is thrown away."""

import asyncio
import concurrent.futures.thread  # noqa: F401  (registers its exit hook, which must run after ours)
import contextlib
import copy
import tempfile
import threading
from collections.abc import Sequence

from ..app import App
from ..client.sync_client import Client, Run
from ..errors import DefinitionError
from ..runtime.models.chain import Models, as_chain
from ..runtime.settings import Settings, read_settings
from ..runtime.store.store import Store
from ..stack.local import start_stack
from ..tools.identity import DEFAULT_TENANT, LOCAL, Identity

_SHORTEST_PAUSE, _LONGEST_PAUSE = 0.001, 0.02  # seconds
_running: set["TestApp"] = set()


def isolated_settings(data: str) -> Settings:
    """Returns settings that ignore the environment's stores and webhooks, which a test must never reach."""
    external = dict.fromkeys(["redis", "database", "files", "alert_webhook", "stream_redis", "partitions"])
    return read_settings(data=data).model_copy(update=external | {"webhook_hosts": "", "redis_replicas": 0})


async def skip_sleeps(store: Store) -> None:
    """Keeps ending the sleeps of the runs that wait for nothing else."""
    pause = _LONGEST_PAUSE
    while True:
        pause = _SHORTEST_PAUSE if await store.control.skip_waits() else min(2 * pause, _LONGEST_PAUSE)
        await asyncio.sleep(pause)


class TestApp(Client):
    """A `Client` of the same roles, loop and store, with no Ray, so that mocks and `breakpoint()` work.

    It starts when it is made, and stops when it is closed, or at exit. `model` replaces every
    model of the app. A workflow's sleep is skipped whenever its run has nothing else to do or wait for.
    """

    __test__ = False  # or pytest would collect it

    def __init__(self, app: App, *, model: Models | None = None) -> None:
        if not isinstance(app, App):
            raise DefinitionError(f"TestApp takes an App, not {app!r:.80}. Write TestApp(App(...)).")
        blueprint = copy.copy(app._blueprint)
        blueprint.override = as_chain(model)
        with contextlib.ExitStack() as exits:
            data = exits.enter_context(tempfile.TemporaryDirectory(prefix="triga-test-"))
            settings = isolated_settings(data)
            stack = exits.enter_context(start_stack(blueprint, settings, inline=True, disposable=True))
            self._tenant = DEFAULT_TENANT if blueprint.auth else LOCAL.tenant
            vars(self).update(vars(stack.client(LOCAL.model_copy(update={"tenant": self._tenant}))))
            self._stack = stack
            if blueprint.workflows:
                exits.callback(stack.thread.submit(skip_sleeps(stack.store)).cancel)
            self._exits = exits.pop_all()
        _running.add(self)

    def acting_as(self, user: str, *, tenant: str | None = None, scopes: Sequence[str] = ()) -> Client:
        """Returns a client for another user, whatever the app's `auth`. The `TestApp` has every scope.

        Both are by default in the tenant of the app's other callers: `default` with `auth`, or else `local`.
        """
        tenant = self._tenant if tenant is None else tenant
        return self._stack.client(Identity.model_validate({"user": user, "tenant": tenant, "scopes": scopes}))

    def time_out(self, run: Run) -> Run:
        """Moves a waiting workflow on to its next timeout, and waits as `Run.wait` does."""
        self._stack.thread.call(self._stack.store.control.skip_waits(run.wait().id))
        return run.wait()

    def close(self) -> None:
        _running.discard(self)
        self._exits.close()


def _close_remaining() -> None:
    for app in list(_running):
        app.close()


# By the time of `atexit`, thread pools refuse work, and a stack needs them to stop.
threading._register_atexit(_close_remaining)  # pyright: ignore[reportAttributeAccessIssue]
