import os

import pytest
from support.model_server import ModelServer

from triga.runtime.models.endpoint import PROVIDERS, URL_VARIABLES
from triga.runtime.models.model import Model
from triga.runtime.models.providers import retrying_client


@pytest.fixture(autouse=True)
def _no_model_settings(monkeypatch):
    keys = {each.key_variable for each in PROVIDERS.values()}
    of_clouds = ("ANTHROPIC_", "AWS_", "AZURE_", "CLOUD_ML_", "GOOGLE_")
    for name in list(os.environ):
        if name in {"TRIGA_TOOL_MODE", "TRIGA_VISION", *URL_VARIABLES, *keys} or name.startswith(of_clouds):
            monkeypatch.delenv(name)


@pytest.fixture(autouse=True)
def _short_backoff(monkeypatch):
    monkeypatch.setattr(retrying_client, "FIRST_BACKOFF", 0.001)


@pytest.fixture
async def server():
    async with ModelServer() as server:
        yield server


@pytest.fixture
async def connect(server):
    """Makes clients of `server`, which do not retry unless told to."""
    clients = []

    def connect(name="compat:m", **options):
        clients.append(Model(name, **{"base_url": server.url, "retries": 0, **options}).connect())
        return clients[-1]

    yield connect
    for each in clients:
        await each.aclose()
