import shutil
from pathlib import Path

import pytest
from support.command_line import CommandLine


def _beside_the_app(folder):
    shutil.copy(Path(__file__).with_name("shop_app.py"), folder / "shop.py")
    return CommandLine(folder)


@pytest.fixture
def triga(tmp_path):
    return _beside_the_app(tmp_path)


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    """A command line in a folder on whose data an inline stack is running."""
    triga = _beside_the_app(tmp_path_factory.mktemp("served"))
    with triga.start("run", "shop.py", "Add", "--inline", "--keep") as stack:
        stack.wait_for("until Ctrl-C")
        triga.token = triga("keys", "create", "local", "--tenant", "local").out.strip()
        yield triga
        stack.process.terminate()
        assert stack.finish().code == 0
