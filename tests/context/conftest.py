import contextlib
import tempfile
from pathlib import Path

import pytest

pytest.register_assert_rewrite("context_rig")

from support.in_process_runtime import Rig  # noqa: E402

from triga import App  # noqa: E402


@pytest.fixture
async def start():
    """Starts an app for the length of the test. It takes the arguments of `App`, and `expiry`."""
    async with contextlib.AsyncExitStack() as exits:

        async def start(*entries, expiry=3600, **options):
            folder = exits.enter_context(tempfile.TemporaryDirectory(prefix="context-"))
            rig = Rig(App(*entries, **options), Path(folder), expiry)
            await exits.enter_async_context(rig.exits)
            return await rig.start()

        yield start
