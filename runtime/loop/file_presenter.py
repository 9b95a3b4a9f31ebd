"""Chooses which of a conversation's images and PDFs go into a request, and attaches them."""

import asyncio
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import islice

from ...errors import ModelError, Unavailable
from ...tools.blobs import FILES_UNAVAILABLE
from ...tools.files import FileStore
from ...utils.threads import in_thread
from ..context.attachments import Allowance, Presented, present
from ..context.task_config import TaskConfig
from ..context.window import Window
from ..schema.messages import PDF, Attachment, Message, ModelSource, Reply, Request, Sight
from .active_task import ActiveTask

_MAX_PICTURES = 20
_MAX_BYTES = 16 * 2**20  # of base64; Gemini and Bedrock take requests of 20 MB
_MAX_PDF_BYTES = 8 * 2**20
_MAX_TOKENS = 100_000
_MAX_OPENED = 100
_ONE_MESSAGE = 0.75  # of each limit, so that a goal's PDF leaves room for the chart that a tool draws next
_GIVES_UP = "FILE_NOT_SHOWN"
_HOW_TO_GIVE_UP = (
    f"[If you need to see that yourself, since no tool can do the work, reply only {_GIVES_UP}.]"
)
_TOO_MANY = re.compile(r"at most|too many|maximum|exceed|limit|only (one|1|a single)", re.IGNORECASE)
_NO_ROOM = "does not fit in the model's request. Send fewer files at a time, or use a larger context window."
_REDACTED = "Redaction(towards_model=True) cannot mask a picture, so none is sent to a model."


@dataclass
class _Capacity:
    """What a model takes in one request. It shrinks whenever the server refuses."""

    sight: Sight
    tokens: int
    why_blind: str
    pictures: int = _MAX_PICTURES

    def allowance(self, files: int) -> Allowance:
        """Returns the share of each of the files that one message brings."""
        share = _ONE_MESSAGE / min(files, self.pictures)
        tokens, pictures = int(self.tokens * share), max(1, int(self.pictures * share))
        return Allowance(self.sight, tokens, pictures, _MAX_PDF_BYTES // files, self.why_blind)


class FilePresenter:
    def __init__(self, task: ActiveTask, config: TaskConfig, window: Window, files: FileStore) -> None:
        self._task = task
        self._config = config
        self._window = window
        self._files = files
        self._capacities: dict[ModelSource, _Capacity] = {}
        self._opened: dict[tuple[str, Allowance], Presented] = {}
        self._chosen: dict[str, Presented] = {}

    def has_files(self) -> bool:
        if self._config.agent.context.files and self._window.has_files():
            return True
        self._opened, self._chosen = {}, {}  # a compaction may have dropped the last of them
        return False

    async def choose(self, model: ModelSource) -> None:
        """Loads the files that fit, newest first, and tells the window what they cost.

        Raises `ModelError` if the goal came with a file that neither this model nor a tool can read.
        """
        messages, opening = self._window.messages()
        capacity, opened = self._capacity_of(model), {}
        tokens, pictures, size = capacity.tokens, capacity.pictures, _MAX_BYTES
        # A file's share follows from its first message, so it stays the same from turn to turn.
        company = {id: len(files) for files in map(_files_of, reversed(messages)) for id in files}
        self._chosen = {}
        for id in islice(_by_priority(messages, opening), _MAX_OPENED):
            key = id, capacity.allowance(company[id])
            file = opened[key] = self._opened.get(key) or await self._open(*key)
            cost = file.tokens, _pictures_in(file.attachments), sum(len(a.base64) for a in file.attachments)
            if not file.fault:
                tokens, pictures, size = tokens - cost[0], pictures - cost[1], size - cost[2]
            if min(tokens, pictures, size) < 0:
                break
            self._chosen[id] = file
        self._opened = opened
        self._window.file_tokens = {id: file.tokens for id, file in self._chosen.items()}
        if self._config.prompt.files.must_be_seen:
            # Once the model has had them, newer files may crowd them out.
            self._raise_for_given_files(unless_crowded_out=bool(self._task.conversation.turns))

    def attach(self, request: Request) -> Request:
        """Adds the chosen files, each to the first message that has it. Showing one passes on its taint."""
        messages, placed = list(request.messages), set[str]()
        for position, message in enumerate(messages):
            if isinstance(message, Reply) or not (ids := [id for id in message.files if id not in placed]):
                continue
            placed.update(ids)
            files = [self._chosen[id] for id in ids if id in self._chosen]
            attachments = [each for file in files for each in file.attachments]
            if left_out := len(ids) - len(files):
                note = f"[Files of this message that do not fit, and are not shown: {left_out}. Never guess.]"
                attachments.append(Attachment("", "", note))
            if self._may_give_up and set(self._faults()).intersection(ids):
                attachments.append(Attachment("", "", _HOW_TO_GIVE_UP))
            for file in files:
                self._task.taint(file.untrusted)
            messages[position] = replace(message, attachments=tuple(attachments))
        return replace(request, messages=messages)

    def check(self, reply: Reply) -> None:
        """Raises `ModelError` if the model says that it would have to see a file that it was not shown."""
        if self._may_give_up and _GIVES_UP in reply.text and self._opened and not reply.calls:
            self._raise_for_given_files()

    def shrink(self, model: ModelSource, request: Request, error: ModelError) -> bool:
        """Makes the model's next request lighter after this refusal, and returns whether that may help."""
        capacity = self._capacity_of(model)
        attachments = [each for message in request.messages for each in message.attachments]
        if error.code == "model_context_overflow":
            used = sum(file.tokens for file in self._chosen.values() if not file.fault)
            capacity.tokens = min(capacity.tokens, used) // 2
            return used > 0
        if error.code != "model_cannot_see" or capacity.sight == "text":
            return False
        if any(each.media_type == PDF for each in attachments):
            capacity.sight = "images"
        elif (pictures := _pictures_in(attachments)) > 1 and _TOO_MANY.search(error.message):
            capacity.pictures = pictures // 2
        else:
            capacity.sight, capacity.why_blind = "text", error.message
        return True

    async def _open(self, file_id: str, allowance: Allowance) -> Presented:
        """Loads a file on a thread of its own, since a slow one would hold up the loop's few shared ones."""
        while True:
            try:
                return await in_thread(present, self._files, self._config.rules.caller, file_id, allowance)
            except Unavailable as error:
                if error.code != FILES_UNAVAILABLE:
                    raise
            await asyncio.sleep(1)

    @property
    def _may_give_up(self) -> bool:
        """A Planner or an Inspector that cannot see may still rely on an agent that can."""
        return self._task.claim.spec.role == "execute"

    def _faults(self) -> dict[str, str]:
        """Describes each of the user's files of which the model gets nothing."""
        names, faults = {id: file.name for (id, _), file in self._opened.items()}, {}
        for id in self._config.prompt.files.given:
            if id not in self._chosen:
                faults[id] = f"{names.get(id, id)} {_NO_ROOM}"
            elif fault := self._chosen[id].fault:
                faults[id] = f"{names[id]} cannot be shown to the model. {fault}"
        return faults

    def _raise_for_given_files(self, *, unless_crowded_out: bool = False) -> None:
        for id, fault in self._faults().items():
            if id in self._chosen or not unless_crowded_out:
                raise ModelError(fault, code="file_not_shown")

    def _capacity_of(self, model: ModelSource) -> _Capacity:
        if model not in self._capacities:
            tokens = min(self._config.agent.context.window_of(model.window) // 2, _MAX_TOKENS)
            why_blind = (
                f"{model.name} is not known to see images. Use a model that does or, if this one does, "
                "set Model(vision=True) or TRIGA_VISION=1."
            )
            is_redacted = self._config.rules.policies.redaction.towards_model
            sight: Sight = "text" if is_redacted else model.sight
            self._capacities[model] = _Capacity(sight, tokens, _REDACTED if is_redacted else why_blind)
        return self._capacities[model]


def _by_priority(messages: Sequence[Message], opening: int) -> dict[str, None]:
    """Returns the IDs of the files since the last reply, then the goal's, then the rest from the newest."""
    last_reply = max((n for n, each in enumerate(messages) if isinstance(each, Reply)), default=-1)
    ordered = [*messages[max(last_reply, opening) + 1 :], messages[opening], *reversed(messages)]
    return dict.fromkeys(id for message in ordered for id in _files_of(message))


def _files_of(message: Message) -> tuple[str, ...]:
    return () if isinstance(message, Reply) else message.files


def _pictures_in(attachments: Sequence[Attachment]) -> int:
    return sum(each.media_type.startswith("image/") for each in attachments)
