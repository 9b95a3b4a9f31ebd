"""Reads a journal into the tasks of a case. A golden run and its replay are read alike. It has no I/O."""

from collections.abc import Callable, Sequence
from typing import Any

from ..runtime.large_results import READ_RESULT
from ..runtime.schema.runs import Event
from .case import Approval, Call, Error, Task, Tokens, Turn

Reveal = Callable[[str], dict[str, Any]]
"""Opens the sealed values that policies put in place of arguments."""


def tasks_in(journal: Sequence[Event], reveal: Reveal | None = None) -> dict[str, Task]:
    """Without `reveal`, a call has only the names of the arguments that were replaced."""
    readers: dict[str, _TaskReader] = {}
    for event in journal:
        if event.type == "task.created":
            readers[event.data["id"]] = _TaskReader(event.data["agent"], reveal)
        elif reader := readers.get(event.task or ""):
            reader.read(event.type, event.data)
    return {id: reader.task for id, reader in readers.items()}


class _TaskReader:
    def __init__(self, agent: str, reveal: Reveal | None) -> None:
        self.task = Task(agent=agent)
        self._reveal = reveal
        self._rewrites: dict[str, dict[str, Any]] = {}
        self._calls: dict[str, Call] = {}
        self._opened: dict[str, dict[str, Any]] = {}
        self._answered_from_outside: set[str] = set()
        self._summary: str | None = None
        self._mark: str | None = None

    def read(self, kind: str, data: dict[str, Any]) -> None:
        mark, self._mark = self._mark, None
        match kind:
            case "task.marked":
                self._mark = data["source"]
            case "context.compacted" if "model" in data:
                self._summary = data["summary"]
            case "call.planned":
                self._add_turn(
                    {"calls": [{"id": "call00001", "name": data["tool"], "arguments": data["args"]}]}
                )
            case "model.replied":
                self._add_turn(data)
            case "call.rewritten":
                self._rewrites[data["id"]] = data
            case "decision.opened" if data["kind"] == "approval":
                args = self._arguments_in(self._rewrites.pop(data["call"], {}) | data)
                self._opened[data["decision"]] = data | {"args": args}
            case "decision.closed" if opened := self._opened.pop(data["decision"], None):
                self._add_approval(opened, data)
            case "tool.started" | "decision.opened":
                self._answered_from_outside.add(data.get("call", ""))
            case "tool.requested" if call := self._calls.get(data["call"]):
                args = self._arguments_in(data)
                is_changed = args != call.args and call.tool != READ_RESULT.name
                call.sent, call.data_scope = args if is_changed else None, data.get("data_scope", {})
            case "tool.finished" if call := self._calls.get(data["call"]):
                self._finish(call, data, mark)
            case "tool.finished" if "result" in data:  # a person has replied in the model's place
                self._add_turn({"text": data["result"]})
            case "task.finished":
                self.task.error = Error.of(data.get("error"))
                if data["status"] == "cancelled":
                    self.task.error = Error(code="cancelled")

    def _arguments_in(self, data: dict[str, Any]) -> Any:
        if "sealed" in data and self._reveal:
            return data["args"] | self._reveal(data["sealed"])
        self._calls[data["call"]].replaced = data.get("replaced", [])
        return data["args"]

    def _add_turn(self, reply: dict[str, Any]) -> None:
        calls = {
            call["id"]: Call(tool=call["name"], args=self._with_replay_ids(call["name"], call["arguments"]))
            for call in reply.get("calls", ())
        }
        self._calls |= calls
        tokens = reply.get("tokens", {})
        turn = Turn(
            summary=self._summary,
            text=reply.get("text", ""),
            cut_short=reply.get("cut_short", False),
            calls=list(calls.values()),
            tokens=Tokens(input=tokens.get("input", 0), output=tokens.get("output", 0)),
        )
        self.task.turns.append(turn)
        self._summary = None

    def _with_replay_ids(self, tool: str, args: Any) -> Any:
        """A session gives each run's calls IDs of their own, and a replay has no session."""
        if tool == READ_RESULT.name and isinstance(args, dict) and str(args.get("result")) in self._calls:
            return args | {"result": f"call{list(self._calls).index(args['result']) + 1:05}"}
        return args

    def _add_approval(self, opened: dict[str, Any], closed: dict[str, Any]) -> None:
        call = self._calls[opened["call"]]
        approval = Approval(
            approver=opened.get("approver"),
            self_approval=opened["self_approval"],
            args=None if opened["args"] == call.args else opened["args"],
            answer="approve" if closed["answer"] == "approve" else "deny",
            value=closed.get("value"),
        )
        call.approvals.append(approval)

    def _finish(self, call: Call, outcome: dict[str, Any], mark: str | None) -> None:
        """What the app works out, such as a sub-agent's answer or a declared mark, a replay must too."""
        call.error = Error.of(outcome.get("error"))
        if outcome["call"] in self._answered_from_outside:
            call.result = outcome.get("result")
            call.may_have_happened = outcome.get("error", {}).get("may_have_happened", False)
            call.untrusted = None if mark == f"a result of {call.tool}" else mark
