"""The parts of a Chat Completions request that Triga reads. The app sets its own model options and tools."""

from typing import Annotated, Any, Literal

from pydantic import BaseModel, BeforeValidator, Field

from ...control_plane.json_limits import RequestBody
from ...control_plane.requests import RunRequest
from ...errors import RequestError
from ..problems import as_bad_request


class ChatPart(BaseModel):
    type: str
    text: str = ""
    image_url: Any = Field(default=None, description="An object whose `url` is a data URL.")
    file: Any = Field(default=None, description="An object with `filename` and `file_data`, or `file_id`.")

    @property
    def is_file(self) -> bool:
        return self.type in ("image_url", "file")


class ChatMessage(BaseModel):
    role: Literal["system", "developer", "user", "assistant", "tool", "function"]
    content: str | list[ChatPart] | None = None

    @property
    def parts(self) -> list[ChatPart]:
        if isinstance(self.content, list):
            return self.content
        return [ChatPart(type="text", text=self.content or "")]

    @property
    def is_tool_result(self) -> bool:
        return self.role in ("tool", "function")

    @property
    def text(self) -> str:
        """The message as plain text. A chat begun with another model may hold tool results or images."""
        text = "\n".join(
            part.text if part.type == "text" else f"[A part of the type {part.type!r:.40} is left out.]"
            for part in self.parts
        )
        return f"[The result of a tool that another model called:]\n{text}" if self.is_tool_result else text


class StreamOptions(BaseModel):
    include_usage: bool | None = None


class ChatRequest(RequestBody):
    model: str = Field(description="The agent or team.")
    messages: list[ChatMessage] = Field(min_length=1, max_length=10_000)
    stream: bool | None = None
    stream_options: Annotated[StreamOptions, BeforeValidator(lambda given: given or {})] = StreamOptions()
    n: Literal[1] | None = None
    tool_choice: Literal["auto", "none"] | None = Field(
        default=None, description="Your tools are never called."
    )

    def check_last_message(self) -> None:
        last = self.messages[-1]
        if last.role != "user":
            raise RequestError("The last message must be the user's: it is the goal.")
        if other := next(
            (part.type for part in last.parts if part.type != "text" and not part.is_file), None
        ):
            raise RequestError(f"The last message may hold only text, images and files, not {other!r:.40}.")

    def as_run_request(self, files: list[str]) -> RunRequest:
        """Converts the chat. A system message becomes a user message, so it cannot outrank the agent's."""
        *earlier, last = self.messages
        history: list[dict[str, Any]] = [
            {"role": "assistant" if message.role == "assistant" else "user", "text": message.text}
            for message in earlier
            if message.text.strip()
        ]
        untrusted = any(message.is_tool_result for message in earlier)
        fields = {"goal": last.text, "entry": self.model, "history": history, "untrusted": untrusted}
        with as_bad_request():
            return RunRequest.model_validate(fields | {"files": files})
