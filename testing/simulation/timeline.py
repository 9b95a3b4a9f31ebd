"""Writes out a simulation in the order of time: the journals, what the tools did, and the faults."""

from .checker import Entry, Record
from .scheduler import EPOCH

_UNSHOWN = {"task.created", "task.queued", "message.added", "birth", "end", "accepted"}


def timeline(record: Record) -> str:
    names = {run: f"run {number}" for number, run in enumerate(record.journals, 1)}
    lines = [
        (event["at"], names[run], _event(event))
        for run in record.journals
        for event in record.events(run)
        if event["type"] not in _UNSHOWN
    ]
    for entry in (each for each in record.ledger if each["what"] not in _UNSHOWN):
        run = entry.get("run") or entry.get("item", "").partition("/")[0]
        lines.append((entry["at"], names.get(run, ""), _entry(entry)))
    lines.sort(key=lambda line: line[0])
    return "\n".join(f"{at / 1000 - EPOCH:8.3f}  {run:6}  {printable(text):.200}" for at, run, text in lines)


def _event(event: Entry) -> str:
    data = event["data"]
    words = [event["type"], event.get("task"), *map(data.get, ("tool", "call", "kind", "answer", "status"))]
    words += [data.get("worker") and f"on {data['worker']}", data.get("error", {}).get("code")]
    return " ".join(filter(None, words))


def _entry(entry: Entry) -> str:
    match entry["what"]:
        case "fault":
            lasts = (
                entry["kind"].split()[0] not in ("kill", "cancel", "deploy", "restart")
                and entry["kind"] != "lose message"
            )
            seconds = f" for {entry['seconds']:g} s" if lasts else ""
            return f"FAULT: {entry['kind']}{seconds}, with {entry['process']}, {entry['step']}"
        case "death":
            return f"{entry['process']} {entry['how']}"
        case "cancelled":
            return "the cancel is acknowledged"
        case "signal" | "message":
            return f"the {entry['what']} {entry['value']} is answered with: {entry['answer']}"
    call = f"{'the hook of ' * entry['is_hook']}{entry['tool']}({entry['args']})"
    return f"> {call} {'TAKES EFFECT' if entry['what'] == 'effect' else 'runs'} in {entry['process']}"


def printable(text: str) -> str:
    """Returns text that cannot steer a terminal, since a model chooses the names and arguments in it."""
    return "".join(each if each.isprintable() else ascii(each)[1:-1] for each in text)
