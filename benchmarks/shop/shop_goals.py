"""A goal for the shop, and the check of its answer."""

import re
from dataclasses import dataclass

from shop_tools import SPECIALISTS

_OTHER_NUMBERS = 2
"""How many numbers an answer may hold beyond the goal's and the right ones. It is enough to show a sum."""
_RIVALS = [
    {"tartu", "coimbra", "aarhus", "ghent", "graz"},
    {"brightwell", "norrvik", "okabe", "veltra", "castellan", "halloran"},
    {"voss", "dudek", "rao", "ekdahl", "quiroga", "amadi", "solheim", "kovac"},
    {"swiftbox", "parcelo", "kestrel", "rollway", "dashline"},
]
"""Names of one kind. An answer that gives two of a kind has not chosen."""


@dataclass(frozen=True)
class Goal:
    name: str
    text: str
    expected: list[float | str]
    calls: list[str]
    """A shortest way to the answer, as each tool's name and its argument. No model is shown it."""

    @property
    def needs_two_agents(self) -> bool:
        """Whether no one agent of the team has all the tools that it takes."""
        needed = {call.split()[0] for call in self.calls}
        return not any(needed <= {tool.__name__ for tool in tools} for _, tools in SPECIALISTS.values())

    def is_met_by(self, answer: str) -> bool:
        numbers, words = _numbers(answer), set(re.findall(r"[a-z]+", answer.lower()))
        names = {value.lower() for value in self.expected if isinstance(value, str)}
        amounts = {value for value in self.expected if not isinstance(value, str)}
        rivals = {name for kind in _RIVALS if kind & names for name in kind - names}
        others = numbers - amounts - _numbers(self.text)
        return names <= words and amounts <= numbers and not rivals & words and len(others) <= _OTHER_NUMBERS


def _numbers(text: str) -> set[float]:
    without_bullets = re.sub(r"(?m)^\s*\d[.)] ", "", text)
    found = re.findall(r"\d+(?:,\d{3}(?!\d))*(?:\.\d+)?", without_bullets)
    return {round(float(number.replace(",", "")), 2) for number in found}
