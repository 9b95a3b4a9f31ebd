import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

pytest.register_assert_rewrite("fault_rig")

from support.forked_runtime import Rig  # noqa: E402


@pytest.fixture(scope="package")
def nursery():
    program = Path(__file__).with_name("fault_processes.py")
    with tempfile.TemporaryDirectory(prefix="faults-") as folder:
        address = f"{folder}/nursery"
        with subprocess.Popen(
            [sys.executable, program, address], stdin=subprocess.PIPE, stdout=subprocess.PIPE, cwd=folder
        ) as process:
            assert process.stdout.readline() == b"ready\n"
            yield address


@pytest.fixture
async def rig(nursery):
    """Not yet started. Its folder is not `tmp_path`, which is too long to hold a socket."""
    with tempfile.TemporaryDirectory(prefix="faults-") as folder:
        rig = Rig(nursery, Path(folder))
        async with rig.exits:
            yield rig
        if (log := rig.folder / "log").exists():
            print(log.read_text())
