"""Structured output for a model that calls tools by itself, in any dialect."""

from dataclasses import replace

from ..schema.messages import ModelClient, Reply, Request, TextSink, UserMessage
from .schemas import inline_references
from .wire_json import as_text, decode_object, unfenced


class NativeClient:
    def __init__(self, inner: ModelClient, *, schema_with_tools: bool) -> None:
        self._inner = inner
        self._schema_with_tools = schema_with_tools

    async def complete(self, request: Request, sink: TextSink) -> Reply:
        if request.output_schema is None:
            return await self._inner.complete(request, sink)
        asked = state_output_schema(request)
        # llama.cpp and vLLM enforce a schema by a grammar that leaves no way to write a tool call.
        if request.tools and not self._schema_with_tools and not _answered_in_prose(request):
            asked = replace(asked, output_schema=None)
        return without_fence(await self._inner.complete(asked, sink))

    async def probe(self) -> None:
        await self._inner.probe()

    async def aclose(self) -> None:
        await self._inner.aclose()


def state_output_schema(request: Request) -> Request:
    """Servers that enforce a schema by a grammar never show it to the model, so the instructions do."""
    if request.output_schema is None:
        return request
    schema = inline_references(request.output_schema)
    lead = "Use the tools as needed. Then give your final answer" if request.tools else "Answer"
    rule = f"{lead} as one JSON object that fits this schema, with no other text:\n{as_text(schema)}"
    return replace(request, instructions=f"{request.instructions}\n\n{rule}".lstrip(), output_schema=schema)


def without_fence(reply: Reply) -> Reply:
    text = unfenced(reply.text)
    return reply if text is reply.text else reply.model_copy(update={"text": text})


def _answered_in_prose(request: Request) -> bool:
    """Whether the model was done with its tools, gave no JSON, and is now being asked again."""
    match request.messages[-2:]:
        case [Reply(calls=[], cut_short=False, text=text), UserMessage()]:
            return bool(text.strip()) and decode_object(text) is None
        case _:
            return False
