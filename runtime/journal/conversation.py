"""One task's conversation, folded from its events. A fresh task and a resumed one fold alike."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from ...tools.results import to_text
from ..models.chain import PERSON
from ..models.prompt import NOT_REPEATED
from ..schema.messages import Message, Reply, ToolCall, ToolResult, UserMessage
from ..schema.runs import Event

_NEVER_RUN = "The task ended before this call was made."


@dataclass
class Turn:
    """A reply, and what has become of its calls."""

    reply: Reply
    untrusted: str | None = None
    """The task's mark when the model wrote it. A result that came later cannot have swayed it."""
    results: dict[str, ToolResult] = field(default_factory=dict)
    finished: dict[str, dict[str, Any]] = field(default_factory=dict)
    """The data of each call's `tool.finished`."""
    edited: set[str] = field(default_factory=set)
    """The calls whose arguments an approver changed."""

    @property
    def unanswered(self) -> list[ToolCall]:
        return [call for call in self.reply.calls if call.id not in self.results]


Entry = UserMessage | Turn
"""What is kept or left out whole, so that a call never loses its result."""


class Place(NamedTuple):
    run_id: str
    position: int


@dataclass(frozen=True)
class Compaction:
    summary: str
    """It stands for all that the task could see, and that is not kept."""
    kept: dict[str, int]
    """The runs that are still shown: each with its goal, and with its entries from this position on."""

    def keeps(self, place: Place) -> bool:
        return place.run_id in self.kept and not 0 < place.position < self.kept[place.run_id]


@dataclass(frozen=True)
class Joined:
    """Where in its session a task began."""

    after: str | None = None
    """The last run that had ended."""
    unfinished: dict[str, int] = field(default_factory=dict)
    """The other runs that had begun and not ended, each with the number of its events by then."""


@dataclass(frozen=True)
class Approved:
    """What came of putting a call to an approver."""

    signer: tuple[str | None, bool]
    args: dict[str, Any]
    edited: frozenset[str]
    """The names of the arguments that the approver changed."""
    denial: str | None
    by: str | None
    sealed: str | None
    """What policies had put in place of arguments when the approver was asked."""

    @property
    def is_edited(self) -> bool:
        return bool(self.edited)

    @classmethod
    def of(cls, opened: dict[str, Any], closed: dict[str, Any]) -> "Approved":
        answer, value = closed["answer"], closed.get("value")
        args = opened["args"] | (value or {}) if answer == "approve" else opened["args"]
        denials = {"approve": None, "deny": f"A person denied it{f': {to_text(value)}' if value else '.'}"}
        denial = denials.get(answer, "Nobody approved it in time.")
        edited = frozenset(name for name in args if (name, args[name]) not in opened["args"].items())
        signer = opened.get("approver"), opened["self_approval"]
        return cls(signer, args, edited, denial, closed.get("by"), opened.get("sealed"))


def messages_of(entry: Entry) -> list[Message]:
    """Valid for any provider, wherever the task was cut off: each call is followed by a result."""
    if isinstance(entry, UserMessage):
        return [entry]
    calls = entry.reply.calls
    return [entry.reply, *(entry.results.get(c.id) or ToolResult(c, _NEVER_RUN, failed=True) for c in calls)]


class Conversation:
    def __init__(self, events: Iterable[Event] = ()) -> None:
        self.entries: list[Entry] = []
        self.turns: list[Turn] = []
        self.calls: dict[str, ToolCall] = {}
        self.outcomes: list[tuple[int, ToolResult, str | None]] = []
        """Each result as it came, with the number of its turn and any error's code."""
        self.approvals: dict[str, list[Approved]] = {}
        self.why_voided = ""
        """What an approver is to be told on being asked again."""
        self._opened: dict[str, dict[str, Any]] = {}
        self._rewrites: dict[str, dict[str, Any]] = {}
        self.untrusted: str | None = None
        self.model_seconds = 0.0
        self.outages = 0
        """How often the task has been postponed since its last reply."""
        self._failing_seconds = 0.0
        self.heard: set[str] = set()
        """The decisions whose text has been added as a message."""
        self.link = 0
        """Which model of its chain the task is on."""
        self.compaction: Compaction | None = None
        self.fitted_to: int | None = None
        """The window of that compaction, until a reply follows it."""
        self.joined: Joined | None = None
        for event in events:
            self.apply(event.type, event.data)

    def apply(self, kind: str, data: dict[str, Any]) -> None:
        match kind:
            case "session.joined":
                self.joined = Joined(**data)
            case "task.marked":
                self.untrusted = data["source"]
            case "call.rewritten":
                self._rewrites[data["id"]] = data
            case "decision.opened" if data["kind"] == "approval":
                self._opened[data["decision"]] = self._rewrites.pop(data["call"], {}) | data
                self.why_voided = ""
            case "decision.closed" if opened := self._opened.pop(data["decision"], None):
                if data["answer"] != "withdrawn":
                    self.approvals.setdefault(opened["call"], []).append(Approved.of(opened, data))
            case "approval.voided":
                self._void_approvals(data.get("call"))
                self.why_voided = data.get("reason", "")
            case "message.added":
                self.entries.append(UserMessage(data["text"]))
                self.heard |= {data["decision"]} if "decision" in data else set()
            case "model.failed":
                self._failing_seconds += data["ms"] / 1000
            case "task.postponed":  # an outage counts against the run's deadline, and not the task's timeout
                self.model_seconds -= self._failing_seconds
                self.outages, self._failing_seconds = self.outages + 1, 0
            case "call.planned":
                self._add_turn(
                    Reply(
                        model="", calls=[ToolCall(id="call00001", name=data["tool"], arguments=data["args"])]
                    )
                )
            case "model.replied":
                self._add_turn(Reply(**data))
                self.link = data.get("link", 0)
            case "context.compacted":
                self.compaction = Compaction(data["summary"], data["kept"])
                self.fitted_to = data["window"]
            case "tool.finished" if data["call"] in self.calls:
                self._answer(self.turns[-1], self.calls[data["call"]], data)
            case "tool.finished" if "result" in data:  # a person has replied in the model's place
                self._add_turn(Reply(model=PERSON, text=to_text(data["result"])))
        if kind in ("model.replied", "model.failed", "context.compacted"):
            self.model_seconds += data["ms"] / 1000

    def history(self) -> list[Message]:
        return [message for entry in self.entries for message in messages_of(entry)]

    def _void_approvals(self, only: str | None) -> None:
        """Calls that were approved and not yet made must be approved again. A denial stands."""
        for call in self.turns[-1].unanswered if self.turns else ():
            if only in (None, call.id):
                self.approvals[call.id] = [each for each in self.approvals.get(call.id, ()) if each.denial]

    def _add_turn(self, reply: Reply) -> None:
        self.entries.append(turn := Turn(reply, self.untrusted))
        self.turns.append(turn)
        self.fitted_to, self.outages, self._failing_seconds = None, 0, 0
        self.calls |= {call.id: call for call in reply.calls}

    def _answer(self, turn: Turn, call: ToolCall, data: dict[str, Any]) -> None:
        error = data.get("error")
        text = error["message"] if error else to_text(data.get("result"))
        edits = [answer.args for answer in self.approvals.get(call.id, ()) if answer.is_edited]
        if edit := edits[-1] if edits else data.get("edited_args"):  # a fork inherits no decision
            text += f"\n[A person changed the arguments to {to_text(edit)}.]"
        text += NOT_REPEATED if "reused" in data and not data.get("forked") else ""
        turn.results[call.id] = ToolResult(call, text, failed=bool(error))
        self.outcomes.append((len(self.turns), turn.results[call.id], error and error["code"]))
        turn.finished[call.id] = data
        turn.edited |= {call.id} if edit else set()
