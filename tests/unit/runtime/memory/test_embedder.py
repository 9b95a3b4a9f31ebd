"""Defining an embedder, and checking its answers."""

import math
import sys

import pytest
from support.memory_client import by_words

from triga import DefinitionError, Memory, Notes
from triga.runtime.memory.embedder import Embedder


def test_a_missing_extra_is_named_when_the_app_is_defined(monkeypatch):
    monkeypatch.setitem(sys.modules, "fastembed", None)
    with pytest.raises(DefinitionError, match=r"pip install '\.\[memory\]'"):
        Memory()
    Memory(embedder=by_words), Notes()


@pytest.mark.parametrize(
    "options",
    [
        {"embedder": "openai:text-embedding-3-small"},
        {"embedder": dict},
        {"embedder": list},
        {"embedder": by_words, "embedder_name": ""},
        {"embedder_name": "alone"},
    ],
)
def test_a_wrong_embedder_is_refused(options):
    with pytest.raises(DefinitionError, match="Memory: embedder"):
        Memory(**options)


@pytest.mark.parametrize(
    "said",
    [
        None,
        [1.0, 2.0],
        [[1.0]],
        [[1], [1, 2]],
        [[], []],
        [[1], [math.nan]],
        [["a"], ["b"]],
        [[1] * 16_001] * 2,
    ],
    ids=lambda said: repr(said)[:20],
)
async def test_a_wrong_answer_of_an_embedder_is_explained(said):
    with pytest.raises(DefinitionError, match="one vector for each text"):
        await Embedder(lambda texts: said, "mine").embed(["a", "b"])


def test_the_name_of_an_embedder_follows_its_source():
    def embed(texts):
        return "one model"

    first = Embedder(embed, None).name

    def embed(texts):
        return "another model"

    assert first != Embedder(embed, None).name == Embedder(embed, None).name
