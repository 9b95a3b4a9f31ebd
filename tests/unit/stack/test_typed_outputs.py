"""Giving a stored output its type again."""

from support.output_types import Rate

from triga.runtime.output import Output


def test_a_dump_whose_reply_is_not_known_is_not_converted_again():
    stored = [{"share": 0.25, "path": "b"}]
    assert Output(list[Rate], "").restore(stored, [], None) == [Rate(percent=25, path="b")]
