"""`triga keys`."""

from typing import Annotated

import typer

from .. import options as o
from ..render.terminal import echo, echo_json, echo_list, log

group = typer.Typer(help="List, create and revoke API keys.", invoke_without_command=True)


@group.callback()
def list_keys(
    context: typer.Context, as_json: o.Json = False, url: o.Url = None, data: o.Data = None
) -> None:
    if not o.has_no_subcommand(context):
        return
    with o.locate(url, data).installation() as target:
        keys = target.client.admin.api_keys()
    heading = ["key", "user", "tenant", "scopes", "created", "expires", "revoked"]
    rows = [
        [k.id, k.user, k.tenant, " ".join(k.scopes), k.created_at, k.expires_at, k.revoked_at] for k in keys
    ]
    echo_list(keys, heading, rows, "There are no keys. `triga keys create USER` makes one.", as_json)


@group.command()
def create(
    user: Annotated[str, o.argument("USER")],
    tenant: Annotated[
        str | None, o.option("tenant", "NAME", "Default: an operator's own, or else `default`.")
    ] = None,
    scope: Annotated[
        list[str] | None, o.option("scope", "NAME", "Repeatable, or with commas between.")
    ] = None,
    days: Annotated[float | None, o.option("days", "N", "How long it is valid.")] = None,
    as_json: o.Json = False,
    url: o.Url = None,
    data: o.Data = None,
) -> None:
    """Print a new key. It cannot be shown again."""
    scopes = " ".join(scope or ()).replace(",", " ").split()
    with o.locate(url, data).installation(may_create=True) as target:
        key = target.client.admin.create_key(user, tenant=tenant, scopes=scopes, days=days)
    if as_json:
        echo_json(key)
    else:
        echo(key.token)
        log(f"That is {key.id}, and it cannot be shown again. Clients read it from TRIGA_TOKEN.", "dim")


@group.command()
def revoke(id: Annotated[str, o.argument("ID")], url: o.Url = None, data: o.Data = None) -> None:
    """End a key, and stop the tool calls of its runs."""
    with o.locate(url, data).installation() as target:
        target.client.admin.revoke_key(id)
    echo(f"{id} is revoked.")
