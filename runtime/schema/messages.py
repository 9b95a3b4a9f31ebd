"""The requests and replies between the agent loop and a model, independent of any provider."""

import base64
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, Literal, Protocol

from pydantic import BaseModel

from ...errors import ModelError
from ...tools.rate import Rate

PDF = "application/pdf"
Sight = Literal["text", "images", "pdfs"]
"""What a model takes: only text, also images, or also whole PDFs."""


@dataclass(frozen=True, slots=True)
class Attachment:
    """What a model is sent of a file, or of one page of it. It is made for a request, and never stored."""

    id: str
    name: str
    text: str
    """The label of the content, a page's text, or a note that says why the file is not shown."""
    media_type: str = "text/plain"
    base64: str = field(default="", repr=False)
    tokens: int = 0
    """An estimate for the content, without the text."""

    @property
    def data_url(self) -> str:
        return f"data:{self.media_type};base64,{self.base64}"

    def read_bytes(self) -> bytes:
        return base64.b64decode(self.base64)


class ToolCall(BaseModel):
    name: str
    arguments: dict[str, Any] | str
    """The arguments, or the raw text that the model sent if that was not a JSON object."""
    id: str = ""
    """Triga's own ID, unique within the task and its session. Providers repeat or omit theirs."""
    provider_data: dict[str, Any] = {}


class Tokens(BaseModel):
    input: int = 0
    output: int = 0
    cache_read: int = 0
    """The input tokens that were read from a cache. Like `cache_written`, they are included in `input`."""
    cache_written: int = 0


class Reply(BaseModel):
    """One turn of a model, as the journal keeps it."""

    model: str
    text: str = ""
    calls: list[ToolCall] = []
    tokens: Tokens = Tokens()
    cut_short: bool = False
    """The reply ended early. It then holds no calls, and its text is no answer."""
    provider_data: dict[str, Any] = {}
    """What must go back unchanged to the model that wrote it, such as reasoning and signatures."""
    attachments: ClassVar[tuple[Attachment, ...]] = ()


@dataclass(frozen=True, slots=True)
class UserMessage:
    text: str
    files: tuple[str, ...] = ()
    """The IDs of the images and PDFs that go with it."""
    attachments: tuple[Attachment, ...] = ()
    """In a request, what its model is sent of those files."""


@dataclass(frozen=True, slots=True)
class ToolResult:
    call: ToolCall
    text: str
    failed: bool = False
    files: tuple[str, ...] = ()
    attachments: tuple[Attachment, ...] = ()


Message = UserMessage | Reply | ToolResult


@dataclass(frozen=True, slots=True)
class ToolSpec:
    name: str
    description: str
    parameters: dict[str, Any]


@dataclass(frozen=True, slots=True)
class Request:
    """One request to a model. Every call in `messages` is followed by its result, in the calls' order."""

    instructions: str
    messages: Sequence[Message]
    tools: Sequence[ToolSpec] = ()
    output_schema: dict[str, Any] | None = None
    """If set, the text of a reply without calls should be JSON that fits this object schema."""
    role: Literal["plan", "execute", "inspect", "summarise"] = "execute"
    agent: str = ""
    task: str = ""
    affinity: str = ""
    """A key shared by requests with the same prefix, so that they can go where that prefix is cached."""
    turn: int = 1
    opening: int = 0
    """The index of the task's first message. The messages before it are from earlier in its session."""
    before_retry: Callable[[ModelError, float], Awaitable[bool]] | None = None
    """If set, it takes over the wait before a retry, and returns whether the retry is still wanted."""
    max_tokens: int | None = None
    """A cap on the reply, in place of the model's own."""
    latest_cap: Callable[[], int] | None = None
    """If set, `max_tokens` comes from a budget, and this returns what the budget still allows a retry."""
    throttle: Callable[[str], Awaitable[float]] | None = None
    """Takes the API key that is about to be used, and returns the seconds that it must wait, or 0."""


class TextSink(Protocol):
    """Receives a reply's text as it arrives. Neither method may block."""

    def write(self, text: str) -> None: ...

    def reset(self) -> None:
        """Discards the text of an attempt that failed and will be retried."""


class ModelClient(Protocol):
    async def complete(self, request: Request, sink: TextSink) -> Reply:
        """Returns the reply, or raises `ModelError` after the last retry. A cancel closes the connection."""
        ...

    async def probe(self) -> None:
        """Raises `ModelError` unless the endpoint seems healthy. It spends no tokens, where possible."""

    async def aclose(self) -> None: ...


class ModelSource(Protocol):
    """The picklable description of a model, from which each worker makes one client."""

    @property
    def name(self) -> str: ...

    @property
    def address(self) -> str:
        """Identifies the model's endpoint, for its circuit breaker. It holds no secret."""
        ...

    @property
    def window(self) -> int:
        """The tokens that a request and its reply may hold together."""
        ...

    @property
    def sight(self) -> Sight: ...

    @property
    def instructions(self) -> str: ...

    @property
    def max_tokens(self) -> int | None: ...

    @property
    def rates(self) -> tuple[Rate | None, Rate | None]:
        """The request rate and the token rate that apply to each of the model's API keys."""
        ...

    def cost_of(self, tokens: Tokens) -> float | None:
        """Returns the cost in US dollars, or None if the model has no price."""

    def check(self) -> None:
        """Raises `DefinitionError` if something that a call needs, such as a key, is missing."""

    def connect(self) -> ModelClient: ...


def rate_names(model: ModelSource) -> tuple[str, str]:
    return f"requests:{model.name}", f"tokens:{model.name}"
