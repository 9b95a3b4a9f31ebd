"""Adds a model's own instructions to the agent's."""

from dataclasses import replace

from ..schema.messages import ModelClient, Reply, Request, TextSink


class InstructedClient:
    def __init__(self, inner: ModelClient, instructions: str) -> None:
        self._inner = inner
        self._instructions = instructions

    async def complete(self, request: Request, sink: TextSink) -> Reply:
        instructions = f"{request.instructions}\n\n{self._instructions}".strip()
        return await self._inner.complete(replace(request, instructions=instructions), sink)

    async def probe(self) -> None:
        await self._inner.probe()

    async def aclose(self) -> None:
        await self._inner.aclose()
