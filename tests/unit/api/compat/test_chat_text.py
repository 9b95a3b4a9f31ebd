"""A run's events, as the text of a streamed chat reply."""

import pytest

from triga.api.compat.chat_text import ChatTextStream
from triga.runtime.schema.events import TYPES


def delta(turn, offset, text, task="clerk"):
    return "text.delta", task, {"turn": turn, "offset": offset, "text": text}


def replied(text):
    return "model.replied", "clerk", {"text": text}


@pytest.mark.parametrize(
    ("events", "pieces"),
    [
        ([delta(1, 0, "It "), delta(1, 3, "i"), replied("It is.")], ["It ", "i", "s."]),
        ([delta(1, 0, "It "), delta(1, 5, "."), replied("It is."), delta(1, 3, "is")], ["It ", "is."]),
        ([delta(2, 0, "It"), replied("Wait."), delta(2, 2, " is.")], ["Wait.\n\nIt", " is."]),
        ([replied(""), delta(2, 0, "No", task="helper"), replied("It is.")], ["It is."]),
        (
            [delta(1, 0, "It was"), delta(1, 0, ""), delta(1, 0, "It "), delta(1, 3, "is.")],
            ["It was", "\n\nIt is."],
        ),
    ],
    ids=["in order", "a gap", "an early turn", "another task", "a retry"],
)
def test_words_are_told_as_they_come_and_once(events, pieces):
    narration = ChatTextStream("clerk")
    heard = [TYPES[kind](task=task, data=data) for kind, task, data in events]
    assert list(filter(None, [*map(narration.feed, heard), narration.close("It is.")])) == pieces
