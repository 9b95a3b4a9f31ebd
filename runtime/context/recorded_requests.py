"""Records a request to a model without copying its messages.

The messages follow from the journals of the run and its session, so a record holds only how they were shown,
and a digest that proves them the same when they are built again. No record holds a word of another run.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Literal, NotRequired, TypedDict

from ...errors import ModelError
from ...tools.results import to_text
from ..journal.request_log import RequestLog, digest_of
from ..models.model import Model
from ..models.prompted import WORDING
from ..schema.messages import Attachment, Message, ModelSource, Reply, Request, ToolSpec
from .attachments import NOT_SHOWN
from .summaries import Summarising
from .task_config import TaskConfig
from .window import Clipping

Form = Literal["as_given", "prompted", "native", "native_with_schema"]
"""How a model's client passes on the tools and the reply schema."""


class Setup(TypedDict):
    """How a task's messages are shown to one model."""

    clipping: tuple[int, int, Sequence[str]]
    has_history: bool
    """The model is shown the history that came with the goal."""
    masking: dict[str, list[str]] | None
    form: Form
    wording: NotRequired[str]
    """In the prompted form, a digest of the text that Triga adds, which a later release may change."""


class Record(TypedDict):
    """The `request` of an event. Each string but `digest` is the name of one of the run's parts."""

    setup: NotRequired[str]
    digest: NotRequired[str]
    instructions: NotRequired[str]
    model_instructions: NotRequired[str]
    tools: NotRequired[str]
    schema: NotRequired[str]
    files: NotRequired[str]
    summarising: NotRequired[Sequence[Any]]
    retries: NotRequired[list[dict[str, str]]]
    last_message: NotRequired[str]
    """For another framework's agent, whose messages are parts that each name the one `before`."""


def digest_of_messages(messages: Sequence[Message]) -> str:
    texts = [message.text for message in messages]
    calls = [call for message in messages if isinstance(message, Reply) for call in message.calls]
    return digest_of("\0".join([*texts, to_text([call.arguments for call in calls])]))


def tools_as_json(tools: Sequence[ToolSpec]) -> list[dict[str, Any]]:
    return [{"name": t.name, "description": t.description, "parameters": t.parameters} for t in tools]


class RequestRecorder:
    def __init__(self, log: RequestLog, config: TaskConfig, clipping: Clipping) -> None:
        self._log = log
        self._config = config
        self._clipping = clipping
        self._setups: dict[ModelSource, str] = {}
        self._tools: tuple[Sequence[ToolSpec], str] = (), ""

    def begin(
        self, model: ModelSource, instructions: str, request: Request, summarising: Summarising | None
    ) -> Request:
        """Opens the record of a masked request, and returns the request, made to note its retries there.

        `instructions` are the request's own before masking.
        """
        record = Record(setup=self._setup_of(model), digest=digest_of_messages(request.messages))
        if summarising:
            record["summarising"] = summarising
        else:
            record["instructions"] = self._log.part(instructions)
        if isinstance(model, Model) and model.instructions:
            record["model_instructions"] = self._log.part(model.instructions)
        if request.tools:
            if request.tools != self._tools[0]:
                self._tools = request.tools, self._log.part(tools_as_json(request.tools))
            record["tools"] = self._tools[1]
        if request.output_schema is not None:
            record["schema"] = self._log.part(request.output_schema)
        if files := _files_in(request.messages):
            record["files"] = self._log.part(files)
        self._log.open(model.name, record)

        async def before_retry(error: ModelError, seconds: float) -> bool:
            is_wanted = not request.before_retry or await request.before_retry(error, seconds)
            if is_wanted:
                record.setdefault("retries", []).append({"code": error.code, "message": error.message[:2000]})
            return is_wanted

        return replace(request, before_retry=before_retry)

    def _setup_of(self, model: ModelSource) -> str:
        if model not in self._setups:
            redaction = self._config.rules.policies.redaction
            masking = {"fields": list(redaction.fields), "patterns": list(redaction.patterns)}
            setup = Setup(
                clipping=self._clipping,
                has_history=bool(self._config.prompt.history.entries),
                masking=masking if redaction.towards_model else None,
                form=_form_of(model),
            )
            if setup["form"] == "prompted":
                setup["wording"] = digest_of(WORDING)
            self._setups[model] = self._log.part(setup)
        return self._setups[model]


def _form_of(model: ModelSource) -> Form:
    if not isinstance(model, Model):
        return "as_given"
    if model.is_prompted:
        return "prompted"
    return "native_with_schema" if model.endpoint().provider.schema_with_tools else "native"


def _files_in(messages: Sequence[Message]) -> list[tuple[int, str, str, str]]:
    """Returns each attachment's message, file, type and note. Names and content stay with the files."""
    found = (
        (position, each.id, each.media_type, _note_in(each))
        for position, message in enumerate(messages)
        for each in message.attachments
    )
    return list(dict.fromkeys(found))


def _note_in(attachment: Attachment) -> str:
    """Returns the text with which Triga says that a file is not shown."""
    return attachment.text if not attachment.id or attachment.text.startswith(NOT_SHOWN) else ""
