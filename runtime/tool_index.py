"""Ranks tools for a query by BM25, over the words of their names, descriptions and parameters."""

import functools
import logging
import re
import unicodedata
from collections.abc import Iterator, Sequence
from typing import Any

import regex

from .schema.messages import ToolSpec

_LONGEST_QUERY = 2000  # characters; the rest is ignored
_LONGEST_DETAILS = 4000  # characters of a tool's parameters
_NAME_WEIGHT, _DESCRIPTION_WEIGHT = 3, 2  # a parameter's words count once
_NAMED_BOOST = 1.5
_K1, _B = 2.0, 0.75

# These scripts put no spaces between words, or join particles to them, so pairs of characters are indexed.
_UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}\u30fc\p{Hangul}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}"
_WORD = regex.compile(rf"([{_UNSPACED}]+)|([[\p{{L}}\p{{M}}]--[{_UNSPACED}]]+|\p{{N}}+)", regex.V1)
_HUMP = regex.compile(r"(?<=\p{Ll})(?=\p{Lu})|(?<=\p{Lu})(?=\p{Lu}(?!s(?!\p{Ll}))\p{Ll})")
_HUMPED = re.compile(r"(?<![A-Za-z])[A-Z]*[a-z]+[A-Z][A-Za-z]*")
_ACCENT = re.compile("[\u0300-\u036f]")
_NAME = re.compile(r"[A-Za-z_](?:[A-Za-z0-9_.-]*[A-Za-z0-9_])?")
_PLURAL = re.compile(r"(?<=.[^sui])s$|(?<=..[^e]i)s$")
_ENDING = re.compile(r"(?<=...)(ing|ed|ion)$")
_LAST_LETTER = re.compile(r"(?<=...)(ie|[eiy])$|(?<=..([^aeious]))\2$")


class ToolIndex:
    def __init__(self, specs: Sequence[ToolSpec]) -> None:
        import bm25s  # slow to import, and only an agent with many tools needs it

        logging.getLogger("bm25s").setLevel(logging.WARNING)  # it sets itself to DEBUG
        self._names = [spec.name for spec in specs]
        self._name_terms = [set(_stems_of(topics_in(spec.name))) for spec in specs]
        self._ranker = bm25s.BM25(k1=_K1, b=_B)
        # The empty term stands in for a tool with no words, since bm25s divides by the mean length.
        self._ranker.index([_terms_of_tool(spec) or [""] for spec in specs], show_progress=False)

    def search(self, query: str) -> list[str]:
        """Returns the name of every tool that the query names or shares a word with, the best first."""
        query = query[:_LONGEST_QUERY]
        terms = list(dict.fromkeys(_terms_in(query)))
        scores = self._ranker.get_scores(terms).tolist() if terms else [0] * len(self._names)
        # Of many tools on one subject, the one whose whole name is asked for is most likely meant.
        asked = set(terms)
        scores = [
            s * _NAMED_BOOST if own <= asked else s for s, own in zip(scores, self._name_terms, strict=True)
        ]
        ranked = sorted(zip(self._names, scores, strict=True), key=lambda pair: -pair[1])
        # In a sentence, a plain word such as "add" is more likely prose than the name of a tool.
        given = {name.lower() for name in names_in(query) if name == query.strip() or len(words_in(name)) > 1}
        named = [name for name, _ in ranked if name.lower() in given]
        return list(dict.fromkeys([*named, *(name for name, score in ranked if score > 0)]))


def names_in(text: str) -> list[str]:
    """Returns each part of the text that could be a tool's name."""
    return _NAME.findall(text)


def words_in(text: str) -> list[str]:
    """Returns the words in lower case and without accents. camelCase and snake_case names are split."""
    spaced = _HUMP.sub(" ", unicodedata.normalize("NFKC", text)).casefold()
    plain = unicodedata.normalize("NFC", _ACCENT.sub("", unicodedata.normalize("NFD", spaced)))
    words = []
    for unspaced, word in _WORD.findall(plain):
        words += [word] if word else [unspaced[n : n + 2] for n in range(max(1, len(unspaced) - 1))]
    return words


def topics_in(text: str) -> list[str]:
    """Returns the words of the text that say what it is about."""
    return [word for word in words_in(text) if word not in _STOP_WORDS]


def _terms_in(text: str) -> list[str]:
    """Returns the stems of the words. One with humps also counts whole, so "github" meets "GitHub"."""
    whole = [word.lower() for word in _HUMPED.findall(text)]
    return _stems_of(topics_in(text) + whole)


def _stems_of(words: list[str]) -> list[str]:
    return [_SAME_VERBS.get(stem, stem) for stem in map(stem_of, words)]


@functools.lru_cache(maxsize=2**14)
def stem_of(word: str) -> str:
    """Strips common English endings, so that "queries" meets "query", and "booking" meets "book"."""
    return _LAST_LETTER.sub("", _ENDING.sub("", _PLURAL.sub("", word)))


def _terms_of_tool(spec: ToolSpec) -> list[str]:
    details = " ".join(_texts_in(spec.parameters))[:_LONGEST_DETAILS]
    name, description = _terms_in(spec.name), _terms_in(spec.description)
    return name * _NAME_WEIGHT + description * _DESCRIPTION_WEIGHT + _terms_in(details)


def _texts_in(schema: Any) -> Iterator[str]:
    """Yields the names, descriptions and allowed values of a schema's parameters, the outer ones first."""
    waiting = [schema]
    for part in waiting:
        if isinstance(part, list):
            waiting += part
        elif isinstance(part, dict):
            for key, value in part.items():
                if key == "properties" and isinstance(value, dict):
                    yield from value
                    waiting += value.values()
                elif key in ("description", "enum"):
                    yield str(value)
                else:
                    waiting.append(value)


# APIs name their commonest actions by any of these.
_SAME_VERBS = {
    stem_of(word): stem_of(words[0])
    for words in (
        ("get", "fetch", "retrieve"),
        ("create", "make"),
        ("delete", "remove"),
        ("update", "modify", "edit"),
    )
    for word in words
}
_STOP_WORDS = frozenset(
    _NAME.findall(
        "a about also am an and any are as at be been but by can could did do does for from had has have how "
        "i if in into is it its like me my need of on or our please s should so some that the their them "
        "then there these they this those to us want was we were what when where which who will with would "
        "you your"
    )
)
