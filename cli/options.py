"""The arguments and options of the commands, each declared once."""

from pathlib import Path
from typing import Annotated, Any

import typer


def _option(name: str, metavar: str | None, help: str, *, variable: bool = True) -> Any:
    envvar = f"TRIGA_{name.upper().replace('-', '_')}" if variable else None
    return typer.Option(f"--{name}", metavar=metavar, help=help, envvar=envvar, show_default=False)


App = Annotated[str, typer.Argument(metavar="APP", help="file.py, file.py:name or module:name.")]
Goal = Annotated[str, typer.Argument(metavar="GOAL", help="What is to be done.")]
RunId = Annotated[str, typer.Argument(metavar="RUN", help="A run's ID, as `triga runs` lists it.")]

Entry = Annotated[str | None, _option("entry", "NAME", "The agent or team. Default: the app's first.")]
Input = Annotated[str | None, _option("input", "JSON", "Data to go with the goal.", variable=False)]
Files = Annotated[list[Path] | None, _option("file", "FILE", "An input file. Repeatable.", variable=False)]
Session = Annotated[
    str | None, _option("session", "ID", "Runs that share one are one conversation.", variable=False)
]
Label = Annotated[str | None, _option("label", "NAME", "The business line that its cost is put down to.")]
Untrusted = Annotated[
    bool | None,
    typer.Option(
        "--untrusted/--trusted",
        help="Whether the goal, input and files hold a stranger's words. Default: only the files may.",
        envvar="TRIGA_UNTRUSTED",
        show_default=False,
    ),
]
Plan = Annotated[
    Path | None, _option("plan", "FILE", "Tasks as JSON, in place of the Planner's.", variable=False)
]
Key = Annotated[str | None, _option("idempotency-key", "KEY", "A repeat gives the same run.", variable=False)]
Webhook = Annotated[
    str | None, _option("webhook", "URL", "It is told when the run ends or waits.", variable=False)
]
Wait = Annotated[bool, _option("wait", None, "Follow the run, and print its answer.")]
Out = Annotated[Path, _option("out", "DIR", "Where output files are saved. Default: the current folder.")]
MaybeOut = Annotated[Path | None, _option("out", "DIR", "Save the run's output files here.")]
Json = Annotated[bool, _option("json", None, "Print JSON.")]

Model = Annotated[str | None, _option("model", "PROVIDER:NAME", "Replaces every model of the app.")]
Inline = Annotated[bool, _option("inline", None, "Work in this process, with no Ray.")]
Keep = Annotated[bool, _option("keep", None, "Leave the stack and its dashboard up until Ctrl-C.")]
Host = Annotated[str, _option("host", "ADDRESS", "Default: 127.0.0.1. Any other needs auth.")]
Port = Annotated[
    int, typer.Option(min=0, max=65535, metavar="N", envvar="TRIGA_PORT", help="0 takes any free port.")
]
Executors = Annotated[int | None, _option("executors", "N", "Executor processes.")]

Url = Annotated[str | None, _option("url", "URL", "The service. Default: whatever runs on the data folder.")]
Data = Annotated[Path | None, _option("data", "DIR", "The data folder. Default: .triga.")]
Redis = Annotated[str | None, _option("redis", "URL", "Your Redis. Default: one in the data folder.")]
Database = Annotated[
    str | None, _option("database", "URL", "The archive. Default: SQLite in the data folder.")
]

FileStore = Annotated[
    str | None, _option("files", "URL", "Such as s3://bucket/path. Default: the data folder.")
]
RayAddress = Annotated[str | None, _option("ray-address", "ADDRESS", "A cluster to serve on, such as auto.")]
Replicas = Annotated[int | None, _option("replicas", "N", "Replicas of the API. Default: 1.")]
Requirements = Annotated[
    Path | None, _option("requirements", "FILE", "What pip installs for the app's workers.")
]
Gate = Annotated[Path | None, _option("gate", "DIR", "Ship nothing unless these golden cases pass.")]

Percent = Annotated[float | None, _option("percent", "N", "This share of sessions.", variable=False)]
Users = Annotated[
    list[str] | None, _option("user", "NAME", "TENANT/NAME, if in one. Repeatable.", variable=False)
]
Scopes = Annotated[
    list[str] | None, _option("scope", "NAME", "Its holders, such as a group. Repeatable.", variable=False)
]
Tenants = Annotated[list[str] | None, _option("tenant", "NAME", "All its users. Repeatable.", variable=False)]
Thresholds = Annotated[
    list[str] | None,
    _option(
        "threshold",
        "NAME=N",
        "When to roll back. Repeatable. Default: failures=5, denials=5, fuses=5, tools=off (points of runs), "
        "cost=50 (percent), min_runs=20.",
        variable=False,
    ),
]
Candidate = Annotated[str | None, _option("version", "ID", "Only if this is the candidate.", variable=False)]
Reason = Annotated[str | None, _option("reason", "TEXT", "For the audit.", variable=False)]

Batch = Annotated[
    Path | None, _option("batch", "FILE", "A goal for each row of CSV or JSON Lines.", variable=False)
]
Results = Annotated[
    Path | None, _option("results", "FILE", "For --batch: a .jsonl or .csv file.", variable=False)
]
Parallel = Annotated[int, typer.Option(min=1, max=2000, metavar="N", help="For --batch: runs at once.")]

SalesFile = Annotated[
    Path | None,
    _option("file", "CSV", "Sales, with date, region, product, units and revenue.", variable=False),
]
Status = Annotated[str | None, _option("status", "STATUS", "Only runs with this status.", variable=False)]
OfEntry = Annotated[str | None, _option("entry", "NAME", "Only this agent's or team's.", variable=False)]
OfUser = Annotated[str | None, _option("user", "NAME", "Only this user's.", variable=False)]
OfTenant = Annotated[str | None, _option("tenant", "NAME", "Only this tenant's.", variable=False)]
OfSession = Annotated[str | None, _option("session", "ID", "Only this session's.", variable=False)]
OfLabel = Annotated[str | None, _option("label", "NAME", "Only those with this label.", variable=False)]
WithText = Annotated[
    str | None, _option("text", "TEXT", "Within the title, the ID or the trace ID.", variable=False)
]
Limit = Annotated[int, typer.Option(min=1, metavar="N", help="How many runs to list.")]
DecisionId = Annotated[
    str | None, typer.Argument(metavar="[ID]", help="Without it, lists the open decisions.")
]
Answer = Annotated[str | None, typer.Argument(metavar="[ANSWER]", help="One that the decision offers.")]
Value = Annotated[
    str | None, _option("value", "TEXT", "The reply, result, reason, or arguments to change.", variable=False)
]

Message = Annotated[str | None, _option("text", "TEXT", "What the model is to be told.", variable=False)]

At = Annotated[int | None, typer.Option(min=1, metavar="EVENT", help="The last event that is taken over.")]
Version = Annotated[
    str | None, _option("version", "ID", "One that is served. Default: the current.", variable=False)
]
Result = Annotated[
    str | None, _option("result", "VALUE", "Replaces the result of the call at that event.", variable=False)
]
ForkApp = Annotated[str | None, _option("app", "APP", "Run it here, not on a service.", variable=False)]

SessionId = Annotated[str, typer.Argument(metavar="ID", help="As it was given to --session.")]
DeleteSession = Annotated[bool, _option("delete", None, "Delete it, with its runs.", variable=False)]
DeleteMemory = Annotated[str | None, _option("delete", "ID", "Delete this one.", variable=False)]
DeleteAll = Annotated[bool, _option("delete-all", None, "Delete every one.", variable=False)]
