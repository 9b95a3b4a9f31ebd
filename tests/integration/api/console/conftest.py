import functools

import pytest
from support.apps.console_app import app
from support.console_users import make_user

from triga.testing import TestApp


@pytest.fixture(scope="module")
def service():
    with TestApp(app) as client:
        yield client


@pytest.fixture
def user(service, request):
    return functools.partial(make_user, service, request)
