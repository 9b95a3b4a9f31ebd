"""The arguments and options that several commands share. The others are declared with their commands."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

if TYPE_CHECKING:
    from .targets import Locator


def argument(metavar: str, help: str | None = None) -> Any:
    return typer.Argument(metavar=metavar, help=help, show_default=False)


def option(name: str, metavar: str | None, help: str, *, env: bool = False) -> Any:
    """Declares `--name`. With `env`, the environment variable TRIGA_NAME sets it too."""
    envvar = f"TRIGA_{name.upper().replace('-', '_')}" if env else None
    return typer.Option(f"--{name}", metavar=metavar, help=help, envvar=envvar, show_default=False)


App = Annotated[str, argument("APP", "file.py, file.py:name or module:name.")]
RunId = Annotated[str, argument("RUN", "A run's ID, as `triga runs` lists it.")]

Entry = Annotated[
    str | None, option("entry", "NAME", "The agent, team or workflow. Default: the first.", env=True)
]
Input = Annotated[
    str | None, option("input", "JSON", "A workflow's parameters, or data to go with the goal.")
]
Files = Annotated[list[Path] | None, option("file", "FILE", "An input file. Repeatable.")]
Session = Annotated[str | None, option("session", "ID", "Runs that share one are one conversation.")]
Label = Annotated[
    str | None, option("label", "NAME", "The business line that its cost is put down to.", env=True)
]
Untrusted = Annotated[
    bool | None,
    typer.Option(
        "--untrusted/--trusted",
        help="Whether the goal, input and files hold a stranger's words. Default: only the files may.",
        envvar="TRIGA_UNTRUSTED",
        show_default=False,
    ),
]
Out = Annotated[
    Path, option("out", "DIR", "Where output files are saved. Default: the current folder.", env=True)
]
OptionalOut = Annotated[Path | None, option("out", "DIR", "Save the run's output files here.", env=True)]
Json = Annotated[bool, option("json", None, "Print JSON.", env=True)]

Model = Annotated[str | None, option("model", "PROVIDER:NAME", "Replaces every model of the app.", env=True)]
Inline = Annotated[bool, option("inline", None, "Work in this process, with no Ray.", env=True)]
Keep = Annotated[bool, option("keep", None, "Leave the stack and its dashboard up until Ctrl-C.", env=True)]
Requirements = Annotated[
    Path | None, option("requirements", "FILE", "What pip installs for the app's workers.", env=True)
]
UserFilter = Annotated[str | None, option("user", "NAME", "Only this user's.")]
TenantFilter = Annotated[str | None, option("tenant", "NAME", "Only this tenant's.")]

Url = Annotated[
    str | None, option("url", "URL", "The service. Default: whatever runs on the data folder.", env=True)
]
Data = Annotated[Path | None, option("data", "DIR", "The data folder. Default: .triga.", env=True)]


def locate(url: str | None, data: Path | None) -> "Locator":
    """Returns the locator for `--url` and `--data`. The client is imported only now, to keep --help quick."""
    from .targets import Locator

    return Locator(url, data)


def has_no_subcommand(context: typer.Context) -> bool:
    """Returns whether a group was called by itself, as in `triga keys`.

    An option before a subcommand is refused. The subcommand would not receive it, and without its `--url`
    would act on another service.
    """
    subcommand = context.invoked_subcommand
    if subcommand is None:
        return True
    for param in context.command.params:
        source = context.get_parameter_source(param.name or "")
        if source and source.name == "COMMANDLINE":
            from ..errors import RequestError

            raise RequestError(f"Put {param.opts[0]} after `{subcommand}`, if that takes it.")
    return False
