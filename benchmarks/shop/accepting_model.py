"""A model for an Inspector that accepts everything: it writes the answer, and its objections are dropped."""

import json

from triga import Model
from triga.runtime.models.loose_json import loose_object
from triga.runtime.models.wrappers import ClientWrapper
from triga.runtime.schema.messages import ModelClient, Reply, Request, TextSink


class AcceptingModel(Model):
    def connect(self) -> ModelClient:
        return _OnlyAnswers(super().connect())


class _OnlyAnswers(ClientWrapper):
    async def complete(self, request: Request, sink: TextSink) -> Reply:
        reply = await self._inner.complete(request, sink)
        verdict = loose_object(reply.text)
        if not isinstance(verdict, dict):
            return reply
        return reply.model_copy(
            update={"text": json.dumps({"answer": verdict.get("answer") or "No answer.", "gaps": []})}
        )
