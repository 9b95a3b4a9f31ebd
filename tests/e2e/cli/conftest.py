import pytest
from support.command_line import beside_app


@pytest.fixture
def triga(tmp_path):
    """The real executable, in a folder that holds the shop app as `shop.py`."""
    return beside_app("shop_app.py", tmp_path / "shop.py", forked=False)
