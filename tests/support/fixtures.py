"""The fixtures that more than one folder uses. `tests/conftest.py` loads them for every test."""

import contextlib
import tempfile
from importlib.util import find_spec
from pathlib import Path

import pytest

from support.apps import front_desk_app
from support.archives import execute
from support.forked_runtime import ForkedRuntime
from support.goal_scripts import obey
from support.in_process_runtime import InProcessRuntime
from support.local_model import HUB_ID
from support.postgres import postgres_available, temporary_postgres
from support.web_server import Web
from support.worker_forker import start_forker
from triga import App, Unavailable
from triga.runtime.models.local.weights import fetch
from triga.testing import ScriptedModel, TestApp


@pytest.fixture
def start():
    """Starts a `TestApp`, from the arguments of `App`. By default, its model does what the goal lists."""
    with contextlib.ExitStack() as exits:

        def start(*entries, **options):
            options.setdefault("model", ScriptedModel(obey))
            return exits.enter_context(TestApp(App(*entries, **options)))

        yield start


@pytest.fixture
async def start_runtime():
    """Starts an `InProcessRuntime`, from the arguments of `App` and the `expiry` of decisions."""
    async with contextlib.AsyncExitStack() as exits:

        async def start(*entries, expiry=3600, **options):
            folder = exits.enter_context(tempfile.TemporaryDirectory(prefix="runtime-"))
            runtime = InProcessRuntime(App(*entries, **options), Path(folder), expiry)
            await exits.enter_async_context(runtime.exits)
            return await runtime.start()

        yield start


@pytest.fixture(scope="session")
def forker():
    with start_forker() as address:
        yield address


@pytest.fixture
async def runtime(forker):
    """A `ForkedRuntime`, not yet started. Its folder is not `tmp_path`, which is too long for a socket."""
    with tempfile.TemporaryDirectory(prefix="faults-") as folder:
        runtime = ForkedRuntime(forker, Path(folder))
        async with runtime.exits:
            yield runtime
        if (log := runtime.folder / "log").exists():
            print(log.read_text())


@pytest.fixture(scope="module")
def service():
    """The front desk app, which the tests of each protocol call."""
    with TestApp(front_desk_app.desk(auth=front_desk_app.who)) as service:
        yield service


@pytest.fixture(scope="session")
def postgres():
    if not postgres_available():
        pytest.skip("PostgreSQL is not installed.")
    with temporary_postgres() as url:
        yield url


@pytest.fixture(params=["sqlite", "postgresql"])
def database(request, tmp_path):
    """The URL of an empty database."""
    if request.param == "sqlite":
        return f"sqlite:///{tmp_path / 'archive.db'}"
    url = request.getfixturevalue("postgres")
    execute(url, "DROP SCHEMA public CASCADE; CREATE SCHEMA public")
    return url


@pytest.fixture(scope="module")
def own_cache(tmp_path_factory):
    """Keeps the listings of remote tools out of the user's cache."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture
def web():
    with Web() as server:
        yield server


@pytest.fixture
def proxy(web, monkeypatch):
    for name in ("no_proxy", "NO_PROXY"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("http_proxy", web.url)
    return web


@pytest.fixture(scope="session")
def extra():
    if not all(map(find_spec, ("torch", "transformers", "llguidance"))):
        pytest.skip("the `local` extra is not installed")


@pytest.fixture(scope="session")
def weights(extra):
    """The folder of a real model, of 270 MB."""
    try:
        return fetch(HUB_ID, offline=False)
    except Unavailable as error:
        pytest.skip(error.message)
