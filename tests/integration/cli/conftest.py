import pytest
from support.command_line import beside_app


@pytest.fixture
def triga(tmp_path):
    return beside_app("shop_app.py", tmp_path / "shop.py")


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    """A command line in a folder on whose data an inline stack is running."""
    triga = beside_app("shop_app.py", tmp_path_factory.mktemp("served") / "shop.py")
    with triga.start("run", "shop.py", "Add", "--inline", "--keep") as stack:
        stack.wait_for("until Ctrl-C")
        triga.token = triga("keys", "create", "local", "--tenant", "local").out.strip()
        yield triga
        stack.process.terminate()
        assert stack.finish().code == 0
