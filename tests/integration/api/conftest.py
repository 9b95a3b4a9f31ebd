import pytest
from support.apps.front_desk_app import desk, who

from triga.testing import TestApp


@pytest.fixture(scope="module")
def service():
    with TestApp(desk(auth=who)) as service:
        yield service
