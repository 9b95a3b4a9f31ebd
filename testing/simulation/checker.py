"""Checks the promises of docs/guarantees.md against a simulation's journals and ledger.

It imports nothing of Triga's, so a fault in the engine cannot hide itself here.
"""

import itertools
import json
import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

Entry = dict[str, Any]

_LASTING_KEYS = {"workers", "counts", "format", "tenants", "usage", "releases", "habits", "cursors", "alerts"}
_LASTING_KEYS |= {"audit", "windows", "marked", "joined", "partitions", "shares", "receipts"}
_AFTER_THE_END = {"tool.settled", "tool.reconciling", "decision.opened", "decision.closed", "alert.raised"}
_KEPT = re.compile("were not undone|undo was stopped|writes (so far )?stand")


@dataclass(frozen=True)
class Record:
    """All that is left of one simulation. Times are in milliseconds."""

    journals: dict[str, list[str]]
    """The events of each accepted run, as they are stored."""
    summaries: dict[str, Entry]
    """The archive's record of each run."""
    ledger: list[Entry]
    knows_effects: bool
    """Whether the ledger has the very moment of each effect, or only that its call returned."""
    steps: list[str]
    keys: list[str]
    """The keys that Redis still has, apart from those that expire."""
    tenants: list[Entry]
    errors: list[str]
    pools: dict[str, int]
    rates: dict[str, tuple[int, int]]
    """For each tool with a rate: how many calls may start within how long."""
    daily_tokens: dict[str, int]
    """The budget of each tenant that has one."""
    approved: set[str]
    """The tools of which every call needs an approval."""
    undoable: set[str]
    """The tools that have an undo."""

    def events(self, run: str) -> list[Entry]:
        return [json.loads(text) for text in self.journals[run]]

    def noted(self, what: str) -> list[Entry]:
        return [entry for entry in self.ledger if entry["what"] == what]


@dataclass(frozen=True)
class Finding:
    kind: str
    """`repeated`, `lost`, `waiting`, `stuck`, `unstopped`, `over limit`, `unapproved`, `leak` or `broken`."""
    message: str


def check(record: Record) -> list[Finding]:
    findings = [Finding("broken", error) for error in record.errors]
    for run in record.journals:
        events = record.events(run)
        for rule in (
            _ends,
            _keeps_order,
            _repeats_no_write,
            _tells_the_truth,
            _stops,
            _waits_for_its_calls,
            _obeys_people,
            _keeps_version,
            _undoes,
            _delivers_signals,
            _delivers_messages,
        ):
            findings += rule(record, run, events)
    for keeps in (_keeps_pools, _keeps_rates, _keeps_tenants_budgets, _keeps_keys_and_sessions):
        findings += keeps(record)
    if not any(finding.kind in ("waiting", "stuck") for finding in findings):
        findings += _leaves_nothing(record)
    return findings


def _of(events: list[Entry], *types: str) -> list[Entry]:
    return [event for event in events if event["type"] in types]


def _item(run: str, event: Entry) -> str:
    return f"{run}/{event.get('task')}/{event['data'].get('call')}"


def _calls(record: Record, run: str, what: str) -> list[Entry]:
    """Returns the ledger's entries for the run's tools, without those of `reconcile` hooks."""
    return [each for each in record.noted(what) if each["item"].startswith(run) and not each["is_hook"]]


def _ends(record: Record, run: str, events: list[Entry]) -> Iterator[Finding]:
    """An accepted goal ends, once, and is archived, unless it waits for a person."""
    closed = {event["data"]["decision"] for event in _of(events, "decision.closed")}
    waits = [
        each["data"] for each in _of(events, "decision.opened") if each["data"]["decision"] not in closed
    ]
    ends = _of(events, "run.finished")
    for wait in waits:
        about = f" about {wait['tool']}" if "tool" in wait else ""
        yield Finding("waiting", f"The run waits for a person ({wait['kind']}{about}): {wait['reason']}")
    if not waits and (len(ends) != 1 or run not in record.summaries):
        yield Finding("stuck", f"{run} has ended {len(ends)} times, and has not settled.")
    for event in _of(events, "task.finished", "run.finished"):
        if (error := event["data"].get("error", {})).get("code") == "internal_error":
            yield Finding("broken", error["message"])


def _keeps_order(record: Record, run: str, events: list[Entry]) -> Iterator[Finding]:
    """Finished work is never redone: nothing follows an end, and a model goes on only from its results."""
    if [event["seq"] for event in events] != list(range(1, len(events) + 1)):
        yield Finding("broken", f"The journal of {run} has a gap.")
    ended: set[str | None] = set()
    held: set[str | None] = set()
    answered: set[str] = set()
    unanswered: dict[str | None, set[str]] = defaultdict(set)
    for event in events:
        kind, task, data = event["type"], event.get("task"), event["data"]
        if (task in ended or None in ended) and kind not in _AFTER_THE_END:
            yield Finding("repeated", f"{kind} ({event['seq']}) follows the end of {task or run}.")
        if kind in ("model.replied", "tool.requested") and task not in held:
            yield Finding("repeated", f"{kind} ({event['seq']}) came from no worker that held {task}.")
        if kind == "model.replied":
            if unanswered[task]:
                yield Finding(
                    "repeated", f"The model of {task} replied again ({event['seq']}) before its results."
                )
            unanswered[task] = {call["id"] for call in data.get("calls", ())}
        elif kind in ("tool.started", "tool.finished") and _item(run, event) in answered:
            yield Finding(
                "repeated", f"{kind} ({event['seq']}) follows the result of that call of {data['tool']}."
            )
        if kind == "tool.finished":
            answered.add(_item(run, event))
            unanswered[task].discard(data["call"])
        elif kind == "task.started":
            held.add(task)
        elif kind in ("task.parked", "task.queued"):
            held.discard(task)
        elif kind in ("task.finished", "run.finished"):
            ended.add(task)


def _repeats_no_write(record: Record, run: str, events: list[Entry]) -> Iterator[Finding]:
    """A write takes effect once, and no tool runs without a start in the journal."""
    writes = [each for each in _calls(record, run, "effect") if each["effect"] == "write"]
    for key, times in Counter(each["key"] for each in writes).items():
        if times > 1:
            write = next(each for each in writes if each["key"] == key)
            yield Finding("repeated", f"The write {write['tool']}({write['args']}) was made {times} times.")
    granted = Counter(_item(run, event) for event in _of(events, "tool.started"))
    for item, times in Counter(each["item"] for each in _calls(record, run, "start")).items():
        if times > granted[item]:
            yield Finding("repeated", f"{item} ran {times} times, but was started {granted[item]} times.")
    keys = {(each["item"], each["key"]) for each in _calls(record, run, "start")}
    if len(keys) != len(dict(keys)):
        yield Finding("repeated", "A call was retried under another idempotency key.")


def _tells_the_truth(record: Record, run: str, events: list[Entry]) -> Iterator[Finding]:
    """A write is on record as made if it was made, and only then."""
    made = {each["item"] for each in _calls(record, run, "effect")}
    # Unless tools tell of their effects, nobody knows what a call did that began and never returned.
    unsure = set() if record.knows_effects else {each["item"] for each in _calls(record, run, "start")}
    writes = {
        _item(run, each) for each in _of(events, "tool.requested") if each["data"].get("effect") == "write"
    }
    outcomes = {_item(run, event): event["data"] for event in _of(events, "tool.finished", "tool.settled")}
    for item in sorted(writes & outcomes.keys()):
        tool, error = outcomes[item]["tool"], outcomes[item].get("error")
        if not error and item not in made | unsure:
            yield Finding("lost", f"The write {tool} is on record as made, but was not.")
        elif (
            error
            and item in made
            and error["code"] != "unknown_outcome"
            and not error.get("may_have_happened")
        ):
            yield Finding("lost", f"The write {tool} was made, but is on record as {error['code']}.")


def _stops(record: Record, run: str, events: list[Entry]) -> Iterator[Finding]:
    """Only an undo starts once a cancel has been acknowledged, and no call outlives its run for good."""
    undos = {
        each["task"] for each in _of(events, "task.created") if {"undoes", "parent"} <= each["data"].keys()
    }
    for cancel in (each for each in record.noted("cancelled") if each["run"] == run):
        for event in _of(events, "task.started", "tool.started"):
            if event["at"] > cancel["at"] and event["task"] not in undos:
                yield Finding("unstopped", f"{event['type']} ({event['seq']}) follows the cancel of {run}.")
    dead = {each["process"] for each in record.noted("death")}
    running = Counter((each["item"], each["process"]) for each in _calls(record, run, "start"))
    running.subtract((each["item"], each["process"]) for each in _calls(record, run, "end"))
    for (item, process), count in running.items():
        if count and process not in dead:
            yield Finding("unstopped", f"{item} is still running.")


def _waits_for_its_calls(record: Record, run: str, events: list[Entry]) -> Iterator[Finding]:
    """A call has a result only once it has stopped, on every node that is within reach."""
    lost = {each["process"] for each in record.noted("fault") if each["kind"] == "lose node"}
    results = {_item(run, each): each for each in _of(events, "tool.finished") if "error" not in each["data"]}
    for end in _calls(record, run, "end"):
        result = results.get(end["item"])
        if result and end["process"] not in lost and int(end["at"]) > result["at"]:
            yield Finding("unstopped", f"{end['tool']} ran on after its result ({result['seq']}).")


def _obeys_people(record: Record, run: str, events: list[Entry]) -> Iterator[Finding]:
    """A decision is closed once. A call that needs an approval runs only under one, as it was approved."""
    opened = {event["data"]["decision"]: event for event in _of(events, "decision.opened")}
    for decision, times in Counter(
        each["data"]["decision"] for each in _of(events, "decision.closed")
    ).items():
        if times > 1:
            yield Finding("unapproved", f"The decision {decision} was closed {times} times.")
    approvals: dict[str, Entry] = {}
    is_paused = False
    for event in events:
        kind, data = event["type"], event["data"]
        asked = opened[data["decision"]] if kind.startswith("decision.") else None
        if asked and asked["data"]["kind"] == "paused":
            is_paused = kind == "decision.opened"
        elif asked and asked["data"]["kind"] == "approval" and data.get("answer") == "approve":
            approvals[_item(run, asked)] = asked["data"]["args"] | (data.get("value") or {})
        elif asked and asked["data"]["kind"] == "version" and data.get("answer") == "continue":
            approvals.clear()  # new code never runs what was approved under the old
        elif kind == "tool.requested" and approvals.get(_item(run, event), data["args"]) != data["args"]:
            if "effect" in data:
                yield Finding(
                    "unapproved", f"{data['tool']} was requested with other arguments than were approved."
                )
        elif (
            kind == "tool.started" and data["tool"] in record.approved and _item(run, event) not in approvals
        ):
            yield Finding("unapproved", f"{data['tool']} was started ({event['seq']}) without an approval.")
        if is_paused and kind in ("task.started", "tool.started"):
            yield Finding("unstopped", f"{kind} ({event['seq']}) came while the run was paused.")


def _keeps_version(record: Record, run: str, events: list[Entry]) -> Iterator[Finding]:
    """All of a run is done by one version, until a person moves it. Its budget is never passed."""
    versions = {each["process"]: each["version"] for each in record.noted("birth")}
    used: set[str] = set()
    for event in events:
        if event["type"] == "decision.closed" and event["data"]["answer"] == "continue":
            used.clear()
        elif event["type"] in ("task.started", "tool.started", "tool.reconciling"):
            used.add(versions[event["data"]["worker"]])
            if len(used) > 1:
                yield Finding("broken", f"{run} changed its version ({event['seq']}) unasked.")
                break
    usage, budget = (
        record.summaries.get(run, {}).get("usage", {}),
        events[0]["data"].get("limits", {}).get("tokens"),
    )
    spent = usage.get("input_tokens", 0) + usage.get("output_tokens", 0)
    if budget and spent > budget:
        yield Finding("over limit", f"{run} spent {spent} tokens of {budget}.")
    replies = (event["data"].get("tokens", {}) for event in _of(events, "model.replied"))
    if usage and spent < sum(tokens.get("input", 0) + tokens.get("output", 0) for tokens in replies):
        yield Finding("over limit", f"{run} was charged for fewer tokens than its replies took.")


def _undoes(record: Record, run: str, events: list[Entry]) -> Iterator[Finding]:
    """A write is undone once at most, after all later ones. A failed workflow undoes each, or says so."""
    requests = {_item(run, each): each for each in _of(events, "tool.requested")}
    ended = {requests[_item(run, e)]["seq"]: e["seq"] for e in _of(events, "tool.finished", "tool.settled")}
    made = {requests[each["item"]]["seq"]: each for each in _calls(record, run, "effect")}
    undone = Counter[int]()
    for undoer in record.journals:
        its = events if undoer == run else record.events(undoer)
        if its[0]["data"].get("undoing", {"run_id": undoer})["run_id"] != run:
            continue
        undos = {_item(undoer, e): e for e in _of(its, "tool.requested") if "undoes" in e["data"]}
        writes = {item: int(each["data"]["undoes"]["write"]) for item, each in undos.items()}
        undone.update(
            writes[each["item"]] for each in _calls(record, undoer, "effect") if each["item"] in writes
        )
        for (first, one), (second, other) in itertools.pairwise(undos.items()):
            if one["task"] == other["task"] and ended[writes[first]] < ended[writes[second]]:
                yield Finding("broken", f"{first} and {second} undid their writes in the wrong order.")
    for seq, times in undone.items():
        if times > 1 or seq not in made:
            yield Finding("repeated", f"The write at {seq} of {run} was undone more often than it was made.")
    end = next((each["data"] for each in _of(events, "run.finished")), {})
    if "error" in end and events[1]["data"].get("scope") and not _KEPT.search(end["error"]["message"]):
        had_no_code = any(each["data"]["kind"] == "version" for each in _of(events, "decision.opened"))
        for seq, write in made.items():
            if write["tool"] in record.undoable and not (undone[seq] or had_no_code):
                yield Finding("lost", f"{run} ended as {end['status']}, and its write at {seq} stands.")


def _delivers_signals(record: Record, run: str, events: list[Entry]) -> Iterator[Finding]:
    """A signal that was accepted is on record, once for a key. Waits get those of a name in order."""
    received = [each["data"] for each in _of(events, "signal.received")]
    keys = [each["key"] for each in received if "key" in each]
    if len(keys) != len(set(keys)):
        yield Finding("repeated", f"A signal of {run} was counted twice under one key.")
    for sent in record.noted("signal"):
        if (sent["run"], sent["answer"]) == (run, "done") and sent["value"] not in [
            e["value"] for e in received
        ]:
            yield Finding("lost", f"The signal {sent['value']} was accepted, and is not on record.")
    kept: dict[str, list[Any]] = defaultdict(list)
    waits: dict[str, str] = {}
    for event in events:
        kind, data = event["type"], event["data"]
        if kind == "signal.received":
            kept[data["name"]].append(data["value"])
        elif kind == "tool.requested" and data["tool"] == "flow:wait_for":
            waits[_item(run, event)] = data["args"]["name"]
        elif kind == "tool.finished" and (name := waits.get(_item(run, event))):
            if "error" not in data and (not kept[name] or kept[name].pop(0) != data.get("result")):
                yield Finding(
                    "repeated", f"The wait at {event['seq']} of {run} got a signal that was not due."
                )
            elif data.get("error", {}).get("code") == "signal_timeout" and kept[name]:
                yield Finding("lost", f"The wait at {event['seq']} of {run} timed out beside its signal.")


def _delivers_messages(record: Record, run: str, events: list[Entry]) -> Iterator[Finding]:
    """A message is either followed by a model's reply, or is reported as unread."""
    added: dict[str, set[int]] = defaultdict(set)
    read: set[int] = set()
    for event in events:
        if event["type"] == "task.created" and "continues" in event["data"]:
            added[event["task"]] = added[event["data"]["continues"]]
        elif event["type"] == "message.added" and "sent" in event["data"]:
            added[event["task"]].add(event["data"]["sent"])
        elif event["type"] == "model.replied":
            read |= added[event["task"]]
        elif event["type"] == "run.finished":
            unread = {each["seq"] for each in _of(events, "message.sent")} - read
            if unread != set(event["data"].get("unread", ())):
                yield Finding(
                    "lost", f"{run} is wrong about its unread messages, which are {sorted(unread)}."
                )


def _keeps_pools(record: Record) -> Iterator[Finding]:
    """A pool never has more calls than its limit. Those on a node that is out of reach do not count."""
    running: list[tuple[str, str, str]] = []
    gone: set[str] = set()
    for entry in record.ledger:
        if entry["what"] == "death" or entry.get("kind") == "lose node":
            gone.add(entry["process"])
        elif entry["what"] == "end":
            running.remove((entry["pool"], entry["process"], entry["item"]))
        elif entry["what"] == "start":
            running.append((entry["pool"], entry["process"], entry["item"]))
            count = sum(pool == entry["pool"] and process not in gone for pool, process, _ in running)
            if count > record.pools[entry["pool"]]:
                yield Finding("over limit", f"The pool {entry['pool']} had {count} calls at once.")


def _keeps_rates(record: Record) -> Iterator[Finding]:
    starts = [event for run in record.journals for event in _of(record.events(run), "tool.started")]
    for tool, (limit, period) in record.rates.items():
        times = sorted(event["at"] for event in starts if event["data"]["tool"] == tool)
        if any(later - earlier < period for earlier, later in zip(times, times[limit:], strict=False)):
            yield Finding("over limit", f"{tool} was called more than {limit} times within {period} ms.")


def _keeps_tenants_budgets(record: Record) -> Iterator[Finding]:
    for tenant, budget in record.daily_tokens.items():
        used = [run["usage"] for run in record.summaries.values() if run["tenant"] == tenant]
        if (spent := sum(each["input_tokens"] + each["output_tokens"] for each in used)) > budget:
            yield Finding("over limit", f"The tenant {tenant} spent {spent} tokens of {budget}.")


def _keeps_keys_and_sessions(record: Record) -> Iterator[Finding]:
    """A key has one run, and a session's runs that have not ended are all in one partition."""
    keyed = {(each["key"], each["run"]) for each in record.noted("accepted") if each["key"]}
    if len(keyed) != len(dict(keyed)):
        yield Finding("repeated", "One idempotency key was given two runs.")
    runs = sorted(
        (each for each in record.summaries.values() if each["session"]), key=lambda run: run["created_at"]
    )
    for earlier, later in itertools.combinations(runs, 2):
        is_same = all(earlier[field] == later[field] for field in ("tenant", "user", "session"))
        if (
            is_same
            and earlier["id"][28:] != later["id"][28:]
            and later["created_at"] < earlier["finished_at"]
        ):
            yield Finding("broken", f"{earlier['id']} and {later['id']} split their session.")


def _leaves_nothing(record: Record) -> Iterator[Finding]:
    for name in record.keys:
        _, kind, subject = name.split(":", 2)
        if kind != "inbox" and not (kind == "all" and subject in _LASTING_KEYS):
            yield Finding("leak", f"The key {name} is left in Redis.")
    if any(tenant["queued"] or "held" in tenant for tenant in record.tenants):
        yield Finding("leak", "A tenant still has runs queued or tokens reserved.")
