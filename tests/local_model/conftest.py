from importlib.util import find_spec

import pytest
from support.local_model import HUB_ID

from triga import Unavailable
from triga.runtime.models.local.weights import fetch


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
