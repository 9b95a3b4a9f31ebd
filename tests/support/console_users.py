"""Users of the console app, and their requests."""

import httpx

from triga import Client


def make_user(service, request, name, *scopes):
    """Returns a client, with its `token`, of a user in a tenant that belongs to this test alone."""
    token = service.admin.create_key(name, tenant=request.node.name[5:45], scopes=scopes).token
    client = Client(service.url, token=token)
    client.token = token
    request.addfinalizer(client.close)
    return client


def ask(service, client, route, **query):
    headers = {"Authorization": f"Bearer {client.token}"}
    return httpx.get(f"{service.url}/v1/{route}", params=query, headers=headers, trust_env=False, timeout=45)
