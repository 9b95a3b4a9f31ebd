"""`ArgumentRule`: an interceptor that guards one sensitive argument."""

import re
from collections.abc import Collection, Iterable
from typing import Any, Literal

from ...errors import DefinitionError
from ...tools.definition import Tool
from ...tools.results import to_json_value, to_text
from .verdicts import Call, Verdict


class ArgumentRule:
    """An interceptor that checks one argument of one tool.

    Each condition that is given must hold, for the value or for each item of a list. None always passes.

    Args:
        allow: The values that are allowed, or a pattern that the whole value must match.
        forbid: A pattern that must not occur in it, in any letter case.
        in_goal: The value must occur in the run's goal, as a whole word.
        otherwise: "deny", or "ask" for the approval of the run's user.
    """

    def __init__(
        self,
        tool: str,
        argument: str,
        *,
        allow: str | Collection[Any] | None = None,
        forbid: str | None = None,
        in_goal: bool = False,
        otherwise: Literal["deny", "ask"] = "deny",
    ) -> None:
        self._where = where = f"ArgumentRule({tool!r}, {argument!r})"
        if allow is None and forbid is None and not in_goal:
            raise DefinitionError(f"{where} has no condition. Give it allow, forbid or in_goal.")
        if otherwise not in ("deny", "ask"):
            raise DefinitionError(f"{where}: otherwise must be 'deny' or 'ask', not {otherwise!r:.80}.")
        try:
            self._pattern = re.compile(allow) if isinstance(allow, str) else None
            self._values = None if allow is None or self._pattern else list(map(to_json_value, allow))
            self._forbidden = None if forbid is None else re.compile(forbid, re.IGNORECASE)
        except (re.error, TypeError) as error:
            raise DefinitionError(f"{where} has a pattern or a list that cannot be read: {error}.") from None
        self._tool, self._argument, self._in_goal = tool, argument, in_goal
        self._object = Verdict.ask if otherwise == "ask" else Verdict.deny

    def __call__(self, call: Call) -> Verdict | None:
        if call.tool != self._tool:
            return None
        given = to_json_value(call.args.get(self._argument))
        for value in given if isinstance(given, list) else [given]:
            fault = None if value is None else self._fault(value, call.goal)
            if fault:
                return self._object(f"The {self._argument} of {self._tool} {fault}.")
        return None

    def check(self, tools: Iterable[Tool]) -> None:
        """Raises unless one of the tools has this argument, since a misspelt rule would guard nothing."""
        if not any(tool.name == self._tool and self._argument in tool.signature.names for tool in tools):
            raise DefinitionError(f"{self._where}: no tool of that name has such a parameter. Correct it.")

    def _fault(self, value: Any, goal: str) -> str | None:
        text = to_text(int(value) if isinstance(value, float) and value.is_integer() else value)
        is_unlisted = self._values is not None and value not in self._values
        if is_unlisted or (self._pattern and not self._pattern.fullmatch(text)):
            return "is not among the allowed values"
        if self._forbidden and self._forbidden.search(text):
            return "holds something that is forbidden"
        if self._in_goal and not (text and re.search(_as_a_word(text), goal, re.IGNORECASE | re.ASCII)):
            return "is not one that the user gave"
        return None


def _as_a_word(text: str) -> str:
    """Returns a whole-word pattern: neither ann@example.co nor 100 is in "ann@example.co.uk 1,100.50"."""
    return rf"(?<!\w)(?<!\w[.@+-])(?<!\d,){re.escape(text)}(?!\w|[.@+-]\w|,\d)"
