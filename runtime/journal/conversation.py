"""One task's conversation, folded from its events. A fresh task and a resumed one fold alike."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, NamedTuple, assert_never

from ...tools.files import FILE_ID, visual_files_in
from ...tools.results import to_text
from ..models.chain import PERSON
from ..models.prompt import NOT_REPEATED
from ..schema import events as ev
from ..schema.events import AnyEvent
from ..schema.messages import Message, Reply, ToolCall, ToolResult, UserMessage
from ..schema.questions import ask_user
from .approvals import ApprovalAnswer, OpenApprovals

PLANNED_CALL = "call00001"
"""The ID of the one call of a task that asks no model."""
_NEVER_RUN = "The task ended before this call was made."


@dataclass
class Turn:
    """One reply of the model, with the results that its tool calls have had so far."""

    reply: Reply
    untrusted: str | None = None
    """The task's taint when the model wrote the reply. A later result cannot have influenced it."""
    results: dict[str, ToolResult] = field(default_factory=dict)
    finished: dict[str, ev.CallOutcome] = field(default_factory=dict)
    """The data of each call's `tool.finished`."""
    edited: set[str] = field(default_factory=set)
    """The IDs of the calls whose arguments an approver changed."""

    @property
    def unanswered(self) -> list[ToolCall]:
        return [call for call in self.reply.calls if call.id not in self.results]

    @property
    def handoff(self) -> str | None:
        """The agent that one of the turn's calls has passed the conversation to."""
        return next((outcome["handoff"] for outcome in self.finished.values() if "handoff" in outcome), None)


Entry = UserMessage | Turn
"""The unit that compaction keeps or drops whole, so that a call never loses its result."""


class EntryPosition(NamedTuple):
    run_id: str
    position: int


@dataclass(frozen=True)
class Compaction:
    """The latest compaction of a conversation: what it kept, and the summary of all the rest."""

    summary: str
    kept: dict[str, int]
    """The runs that are still shown. Each keeps its goal, and its entries from this position on."""

    def keeps(self, entry: EntryPosition) -> bool:
        return entry.run_id in self.kept and not 0 < entry.position < self.kept[entry.run_id]


@dataclass(frozen=True)
class SessionPosition:
    """The state of a task's session when the task began, which fixes the history that it sees."""

    after: str | None = None
    """The ID of the last run that had ended."""
    unfinished: dict[str, int] = field(default_factory=dict)
    """The other runs that had begun and not ended, each with the number of its events by then."""


def messages_of(entry: Entry) -> list[Message]:
    """Returns an entry's messages. Every call gets a result, even if never made, as providers require."""
    if isinstance(entry, UserMessage):
        return [entry]
    calls = entry.reply.calls
    return [entry.reply, *(entry.results.get(c.id) or ToolResult(c, _NEVER_RUN, failed=True) for c in calls)]


class Conversation:
    def __init__(self, events: Iterable[AnyEvent] = ()) -> None:
        self.entries: list[Entry] = []
        self.turns: list[Turn] = []
        self.calls: dict[str, ToolCall] = {}
        self.outcomes: list[tuple[int, ToolResult, str | None]] = []
        """The turn number, result and error code of each finished call, in the order of arrival."""
        self.approvals: dict[str, list[ApprovalAnswer]] = {}
        self.why_voided = ""
        """Why an approval was voided, which the approver is shown on being asked again."""
        self._open_approvals = OpenApprovals()
        self.untrusted: str | None = None
        self.model_seconds = 0.0
        self.outages = 0
        """How often the task has been postponed since its last reply."""
        self._failing_seconds = 0.0
        self.added_decisions: set[str] = set()
        """The IDs of the decisions whose resume text has been added as a message."""
        self.added_messages: set[int] = set()
        """The numbers of the `message.sent` events that have been added."""
        self.has_begun = False
        """Whether the task has events of its own, beyond what a handoff has passed to it."""
        self.handoffs: list[str] = []
        """The agents that the conversation has been passed to, in order."""
        self.model_index = 0
        """The position in the fallback chain of the model that last replied."""
        self.compaction: Compaction | None = None
        self.fitted_to: int | None = None
        """The window size that the last compaction aimed at. It is cleared by the next reply."""
        self.joined: SessionPosition | None = None
        self.instructions: str | None = None
        """What the agent's instructions function returned for this task."""
        for event in events:
            self.apply(event)

    def apply(self, event: AnyEvent) -> None:
        self.has_begun |= isinstance(
            event, ev.SessionJoined | ev.MessageAdded | ev.ModelReplied | ev.CallPlanned
        )
        match event:
            case ev.TaskCreated():
                if "continues" in event.data:
                    self._pass_to(event.data["agent"])
            case ev.SessionJoined():
                self.joined = SessionPosition(**event.data)
            case ev.TaskTainted():
                self.untrusted = event.data["source"]
            case ev.TaskInstructed():
                self.instructions = event.data["text"]
            case ev.MessageAdded():
                self.entries.append(UserMessage(event.data["text"], tuple(event.data.get("files", ()))))
                if "decision" in event.data:
                    self.added_decisions.add(event.data["decision"])
                if "sent" in event.data:
                    self.added_messages.add(event.data["sent"])
            case ev.ModelReplied():
                self._add_turn(Reply.model_validate(event.data))
                self.model_index = event.data.get("link", 0)
                self.model_seconds += event.data["ms"] / 1000
            case ev.ModelFailed():
                self._failing_seconds += event.data["ms"] / 1000
                self.model_seconds += event.data["ms"] / 1000
            case ev.TaskPostponed():  # an outage counts against the run's deadline, not the task's timeout
                self.model_seconds -= self._failing_seconds
                self.outages, self._failing_seconds = self.outages + 1, 0
            case ev.ContextCompacted():
                self.compaction = Compaction(event.data["summary"], event.data["kept"])
                self.fitted_to = event.data["window"]
                self.model_seconds += event.data["ms"] / 1000
            case ev.CallPlanned():
                id = event.data.get("call", PLANNED_CALL)
                call = ToolCall(id=id, name=event.data["tool"], arguments=event.data["args"])
                self._add_turn(Reply(model="", calls=[call]))
            case ev.ToolFinished():
                if event.data["call"] in self.calls:
                    self._add_result(self.turns[-1], self.calls[event.data["call"]], event.data)
                elif "result" in event.data:  # a person has replied in the model's place
                    self._add_turn(Reply(model=PERSON, text=to_text(event.data["result"])))
            case ev.CallRewritten() | ev.DecisionOpened() | ev.DecisionClosed():
                self._apply_approval(event)
            case ev.ApprovalVoided():
                self._void_approvals(event.data.get("call"))
                self.why_voided = event.data.get("reason", "")
            case (
                ev.SignalReceived() | ev.MessageSent()
                | ev.RunSubmitted() | ev.FilesAdded() | ev.RunFinished() | ev.TaskQueued()
                | ev.TaskStarted() | ev.TaskParked() | ev.TaskFannedOut() | ev.TaskFinished() | ev.TextDelta()
                | ev.ContextErased() | ev.ToolRequested() | ev.ToolStarted() | ev.ToolReconciling()
                | ev.ToolProgressed() | ev.ToolSettled() | ev.AlertRaised() | ev.Unknown()
            ):  # fmt: skip
                pass
            case _:
                assert_never(event)

    def history(self) -> list[Message]:
        return [message for entry in self.entries for message in messages_of(entry)]

    def _pass_to(self, agent: str) -> None:
        """Keeps the messages for the next agent, which has its own instructions, model and limits."""
        self.handoffs.append(agent)
        self.turns, self.outcomes, self.has_begun = [], [], False
        self.instructions, self.model_index, self.model_seconds = None, 0, 0.0

    def _apply_approval(self, event: ev.CallRewritten | ev.DecisionOpened | ev.DecisionClosed) -> None:
        answer = self._open_approvals.apply(event)
        if answer and answer.answer != "withdrawn":
            self.approvals.setdefault(answer.call, []).append(answer)
        if isinstance(event, ev.DecisionOpened) and event.data["kind"] == "approval":
            self.why_voided = ""

    def _void_approvals(self, only: str | None) -> None:
        """Voids the approvals of one unmade call, or of all. Denials still hold."""
        for call in self.turns[-1].unanswered if self.turns else ():
            if only in (None, call.id):
                self.approvals[call.id] = [each for each in self.approvals.get(call.id, ()) if each.denial]

    def _add_turn(self, reply: Reply) -> None:
        turn = Turn(reply, self.untrusted)
        self.entries.append(turn)
        self.turns.append(turn)
        self.fitted_to, self.outages, self._failing_seconds = None, 0, 0
        self.calls |= {call.id: call for call in reply.calls}

    def _add_result(self, turn: Turn, call: ToolCall, data: ev.CallOutcome) -> None:
        error = data.get("error")
        text = error["message"] if error else to_text(data.get("result"))
        edits = [answer.args for answer in self.approvals.get(call.id, ()) if answer.edited]
        edit = edits[-1] if edits else data.get("edited_args")  # a fork inherits no decision
        if edit:
            text += f"\n[A person changed the arguments to {to_text(edit)}.]"
            turn.edited.add(call.id)
        if "reused" in data and not data.get("forked"):
            text += NOT_REPEATED
        turn.results[call.id] = ToolResult(call, text, bool(error), _files_in(call, data.get("result"), text))
        self.outcomes.append((len(self.turns), turn.results[call.id], error["code"] if error else None))
        turn.finished[call.id] = data


def _files_in(call: ToolCall, result: Any, text: str) -> tuple[str, ...]:
    """Returns the files that a result brings. A tool returns a `File`, but a user's reply lists IDs."""
    if "file_" not in text:
        return ()
    return tuple(
        dict.fromkeys(FILE_ID.findall(text) if call.name == ask_user.__name__ else visual_files_in(result))
    )
