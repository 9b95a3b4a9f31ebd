"""Does once in a process what each of the tests' hundreds of apps and clients would do again."""

import functools
import ssl
from types import SimpleNamespace

from triga.api import application


def load_certificates_once():
    """From now on, this process makes one TLS context for each file of certificates, and shares it.

    httpx spends 40 ms on one for every client, even for plain HTTP. A context that is asked for in any
    other way is still new, since its caller may go on to change it.
    """
    create = ssl.create_default_context
    shared = functools.cache(create)

    @functools.wraps(create)
    def create_or_share(*arguments, **options):
        is_by_file = not arguments and options.keys() == {"cafile"} and options["cafile"]
        return shared(**options) if is_by_file else create(*arguments, **options)

    ssl.create_default_context = create_or_share


def build_routes_once():
    """From now on, every API in this process has the same route objects, which take 70 ms to build.

    A route holds no state: it finds its service in the request, where the API's middleware put it.
    """
    modules, routes = application._ROUTES, []

    def add_routes(api):
        if routes:
            api.router.routes.extend(routes)
            return
        first = len(api.router.routes)
        for module in modules:
            module.add_routes(api)
        routes[:] = api.router.routes[first:]

    application._ROUTES = (SimpleNamespace(add_routes=add_routes),)
