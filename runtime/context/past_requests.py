"""Builds a past request to a model again, from its record and the journals that hold its messages."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, cast

from ...errors import NotFound
from ...tools.identity import own_key
from ...utils.threads import in_thread
from ..journal.conversation import Conversation, Turn
from ..journal.request_log import digest_of
from ..models.native import to_native
from ..models.prompted import WORDING, to_prompted
from ..models.wrappers import with_instructions
from ..redaction.masking import Masker
from ..redaction.redaction import Redaction
from ..schema import events as ev
from ..schema.commands import Submission
from ..schema.events import AnyEvent
from ..schema.messages import Attachment, Message, Reply, Request, ToolResult, ToolSpec
from ..schema.model_calls import AskedCall, AttachmentView, ModelCallView, RequestMessage, RequestView
from ..schema.runs import Failure
from ..store.store import Store
from .exchanges import Exchanges
from .recorded_requests import Form, Record, Setup, digest_of_messages
from .session_history import SessionHistory, history_from, load_session_history
from .summaries import Summarising, summary_request
from .window import Clipping, Transcript

_INEXACT = (
    "These messages differ from those that were sent. An earlier run of the session has been deleted, "
    "an API key was taken out of them, or another release of Triga worded them."
)


async def read_model_call(store: Store, run_id: str, seq: int) -> ModelCallView:
    """Returns the call that ended with event `seq`, unredacted."""
    journal: list[AnyEvent] = []
    while len(journal) < seq and (batch := await store.reader.events(run_id, len(journal))):
        journal += batch[: seq - len(journal)]
    if len(journal) < seq or not isinstance(event := journal[-1], ev.ModelCallEvent):
        raise NotFound(f"Event {seq} of {run_id} is not a model call. `triga calls {run_id}` lists them.")
    view = _outcome_of(event)
    if not event.request:
        return view.model_copy(update={"note": _why_unrecorded(event, journal)})
    call = _PastCall(store, run_id, journal, cast(Record, event.request))
    if "last_message" in event.request:
        return view.model_copy(update={"request": call.copied_request(), "exact": True})
    return await in_thread(call.complete, view, await call.history())


def _outcome_of(event: ev.ModelCallEvent) -> ModelCallView:
    data, record = cast(dict[str, Any], event.data), event.request or {}
    is_summary = "summarising" in record or isinstance(event, ev.ContextCompacted | ev.ContextErased)
    reply = None
    if isinstance(event, ev.ModelReplied):
        reply = _view_of(Reply.model_validate(data))
    elif "summary" in data and "model" in data:
        reply = RequestMessage(role="assistant", text=data["summary"])
    return ModelCallView(
        seq=event.seq or 0,
        task=event.task or "",
        model=data.get("model", ""),
        kind="summary" if is_summary else "turn",
        reply=reply,
        error=Failure(**data["error"]) if "error" in data else None,
        retries=record.get("retries", []),
    )


def _why_unrecorded(event: ev.ModelCallEvent, journal: Sequence[AnyEvent]) -> str:
    if event.data.get("inherited") and (fork := Submission.of(journal).fork):
        return f"This fork took the reply over from {fork.run_id}, which has the request."
    return (
        "There is no record of a request. Either no model was asked at this step, or the run was made by "
        "an earlier release of Triga, which kept none."
    )


@dataclass
class _PastCall:
    store: Store
    run_id: str
    journal: Sequence[AnyEvent]
    """The run's events, up to the one that ended the call."""
    record: Record

    def __post_init__(self) -> None:
        calls = (event for event in self.journal if isinstance(event, ev.ModelCallEvent))
        self._parts = {name: part for event in calls for name, part in (event.parts or {}).items()}
        self._submission = Submission.of(self.journal)
        self._events = _conversation_before(self.journal)
        self._conversation = Conversation(self._events)
        self._setup: Setup = self._part("setup")

    async def history(self) -> SessionHistory:
        submission, joined = self._submission, self._conversation.joined
        if joined and (session := self._session()):
            return await load_session_history(Exchanges(self.store.reader), session, joined, self.run_id)
        return history_from(submission.history if self._setup["has_history"] else (), submission.files)

    def complete(self, view: ModelCallView, history: SessionHistory) -> ModelCallView:
        """Adds the request to the view, by the steps that the loop and the model's client took. It blocks."""
        longest, together, computable = self._setup["clipping"]
        clipping = Clipping(longest, together, tuple(computable))
        transcript = Transcript(self.run_id, self._conversation, history, clipping)
        request = self._request(transcript)
        places, reply = self._places_of(request.messages), view.reply
        request = self._with_files(request)
        if masker := self._masker():
            masker.learn(transcript.lines())
            request = masker.mask(request)
            reply = reply and _view_of(masker.mask_message(Reply(model="", **reply.model_dump())))
        is_exact = digest_of_messages(request.messages) == self.record.get("digest")
        is_exact &= self._setup["form"] != "prompted" or self._setup.get("wording") == digest_of(WORDING)
        if added := self._part("model_instructions"):
            request = with_instructions(request, added)
        request = _in_form(request, self._setup["form"])
        shown = RequestView(
            instructions=request.instructions,
            editable_instructions=self._part("instructions"),
            tools=self._part("tools") if request.tools else [],
            reply_schema=request.output_schema,
            messages=list(map(_view_of, request.messages, places)),
        )
        note = None if is_exact else _INEXACT
        return view.model_copy(update={"request": shown, "reply": reply, "exact": is_exact, "note": note})

    def copied_request(self) -> RequestView:
        """Returns the request of another framework's agent, whose messages are among the run's parts."""
        messages, link = [], self._part("last_message")
        while link:
            messages.append(link["message"])
            link = self._parts.get(link["before"])
        return RequestView(
            instructions=self._part("instructions"),
            tools=self._part("tools"),
            reply_schema=self._part("schema"),
            messages=messages[::-1],
        )

    def _part(self, field: str) -> Any:
        return self._parts.get(self.record.get(field, ""))

    def _session(self) -> str | None:
        fork = self._submission.fork
        session = fork.session if fork else self._submission.session
        return own_key(self._submission, session) if session and self._conversation.joined else None

    def _request(self, transcript: Transcript) -> Request:
        if "summarising" in self.record:
            return summary_request(Summarising(*self.record["summarising"]), transcript)
        tools = [ToolSpec(**each) for each in self._part("tools") or ()]
        return Request(self._part("instructions"), transcript.messages()[0], tools, self._part("schema"))

    def _masker(self) -> Masker | None:
        if not (masking := self._setup["masking"]):
            return None
        redaction = Redaction(fields=masking["fields"], patterns=masking["patterns"])
        return Masker(redaction, self.store.secret("mask") + (self._session() or self.run_id).encode())

    def _places_of(self, messages: Sequence[Message]) -> list[int | None]:
        """Returns the number of the event that holds each message, if it is this run's and not a reply."""
        added = (event.seq for event in self._events if isinstance(event, ev.MessageAdded))
        entries = self._conversation.entries
        # Equal messages may have been added twice, so they are told apart by identity.
        places = {id(entry): next(added) for entry in entries if not isinstance(entry, Turn)}
        results = {e.data["call"]: e.seq for e in self._events if isinstance(e, ev.ToolFinished)}
        return [results.get(m.call.id) if isinstance(m, ToolResult) else places.get(id(m)) for m in messages]

    def _with_files(self, request: Request) -> Request:
        messages = list(request.messages)
        for position, file_id, media_type, note in self._part("files") or ():
            if position < len(messages) and not isinstance(message := messages[position], Reply):
                attachment = Attachment(file_id, self._name_of(file_id), note, media_type)
                messages[position] = replace(message, attachments=(*message.attachments, attachment))
        return replace(request, messages=messages)

    def _name_of(self, file_id: str) -> str:
        try:
            return file_id and self.store.files.of(self._submission).get(file_id).name
        except NotFound:
            return "(deleted)"


def _conversation_before(journal: Sequence[AnyEvent]) -> list[AnyEvent]:
    """Returns the earlier events of the last event's task, and of the tasks that handed off to it."""
    tasks = {journal[-1].task}
    for event in reversed(journal):
        if isinstance(event, ev.TaskCreated) and event.task in tasks and "continues" in event.data:
            tasks.add(event.data["continues"])
    return [event for event in journal[:-1] if event.task in tasks]


def _in_form(request: Request, form: Form) -> Request:
    if form == "as_given":
        return request
    if form == "prompted":
        return to_prompted(request)
    return to_native(request, schema_with_tools=form == "native_with_schema")


def _view_of(message: Message, seq: int | None = None) -> RequestMessage:
    if isinstance(message, Reply):
        calls = [AskedCall(id=call.id, name=call.name, arguments=call.arguments) for call in message.calls]
        return RequestMessage(role="assistant", text=message.text, calls=calls)
    files = [
        AttachmentView(id=each.id, name=each.name, media_type=each.media_type, note=each.text)
        for each in message.attachments
    ]
    view = RequestMessage(role="user", text=message.text, attachments=files, seq=seq)
    if isinstance(message, ToolResult):
        view.role, view.call, view.failed = "tool", message.call.id, message.failed
    return view
