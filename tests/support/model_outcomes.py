"""Reduces a model call to what a test compares, and loads the replies collected from many servers."""

import json
import os
import random
from itertools import pairwise
from pathlib import Path

import pytest

from support.model_server import QUESTION, Sink
from triga.errors import ModelError
from triga.runtime.schema.messages import Reply


def cases(file, name, keep=lambda case: True):
    """The files are not part of the repository."""
    folder = os.environ.get("TRIGA_TEST_DATA")
    if not folder:
        return [pytest.param(None, marks=pytest.mark.skip(reason="TRIGA_TEST_DATA is not set"))]
    rows = map(json.loads, (Path(folder) / file).read_bytes().splitlines())
    return [pytest.param(row, id=row[name][-70:]) for row in rows if keep(row)]


def splits(body):
    """The body whole, byte by byte, and cut at random places."""
    yield [body]
    yield [body[i : i + 1] for i in range(len(body))]
    for seed in range(3):
        cuts = sorted(random.Random(seed).sample(range(1, len(body)), 12))
        yield [body[start:end] for start, end in pairwise([0, *cuts, len(body)])]


async def outcome(client):
    sink = Sink()
    try:
        reply = await client.complete(QUESTION, sink)
    except ModelError as error:
        assert sink.text == ""
        if error.code == "model_context_overflow":
            return {"error": "context_length"}
        return {"error": "retryable" if error.retryable else "fatal"}
    assert Reply.model_validate_json(reply.model_dump_json()) == reply
    if reply.cut_short:
        assert reply.calls == []
        return {"error": "truncated"}
    assert sink.text == reply.text
    calls = [{"name": call.name, "arguments": call.arguments} for call in reply.calls]
    return {"text": reply.text, "tool_calls": calls}


async def failure_of(client, request=QUESTION):
    with pytest.raises(ModelError) as caught:
        await client.complete(request, Sink())
    return caught.value
