"""Assembles tool calls from Chat Completions fragments, whose `index` and `id` no two servers use alike."""

from collections.abc import Callable
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any

from ...schema.messages import ToolCall
from ..loose_json import is_cut_off, loose_object
from ..wire_json import as_text, decode, decode_first, decode_object, is_unterminated, mend


class CutOffCall(Exception):
    """A call's arguments stop in the middle. Completing them would be a guess at what to execute."""


@dataclass(slots=True)
class Draft:
    id: str = ""
    name: str = ""
    pieces: list[str] = field(default_factory=list)
    extra_content: Any = None


class CallFragments:
    def __init__(self) -> None:
        self.drafts: list[Draft] = []
        self._by_index: dict[Any, Draft] = {}

    def add(self, fragments: list[dict[str, Any]], *, whole: bool) -> None:
        """Takes the `tool_calls` of one event. With `whole`, each entry is a call of its own."""
        named_here: Draft | None = None
        for fragment in fragments:
            function = fragment.get("function") or {}
            index, call_id, name = fragment.get("index"), fragment.get("id") or "", function.get("name") or ""
            draft = None if whole else self._continued(index, call_id, name)
            if draft is None or (name and draft is named_here and _is_complete(draft)):
                draft = Draft()
                self.drafts.append(draft)
            self._by_index[index] = draft
            named_here = draft if name else named_here

            draft.id = draft.id or call_id
            draft.name = draft.name or name
            draft.extra_content = fragment.get("extra_content") or draft.extra_content
            arguments = function.get("arguments")
            if arguments is not None and arguments != "":
                draft.pieces.append(arguments if isinstance(arguments, str) else as_text(arguments))

    def _continued(self, index: Any, call_id: str, name: str) -> Draft | None:
        """The call that a fragment belongs to, or None if it starts one."""
        if index is not None:
            draft = self._by_index.get(index)
        else:
            same_id = (draft for draft in reversed(self.drafts) if call_id and draft.id == call_id)
            draft = next(same_id, self.drafts[-1] if self.drafts else None)
        if draft is None or (name and draft.name and name != draft.name):
            return None
        if call_id and draft.id and call_id != draft.id and (name or _is_complete(draft)):
            return None
        return draft


def _is_complete(draft: Draft) -> bool:
    return decode_object("".join(draft.pieces)) is not None


def read_arguments(pieces: list[str]) -> list[dict[str, Any] | str]:
    """The arguments of each call in a draft: one, unless a relay glued several together.

    Plain concatenation is believed whenever it parses. Raises `CutOffCall`.
    """
    text = mend("".join(pieces))
    if not text.strip():
        return [{}]
    try:
        value = decode(text)
    except ValueError:
        if len(pieces) > 1 and all(later.startswith(earlier) for earlier, later in pairwise(pieces)):
            return read_arguments(pieces[-1:])  # each piece repeated all that came before it
        return _split_glued(text)
    if isinstance(value, str):  # encoded twice
        return [_repaired(value, otherwise=text)]
    if value is None:
        return [{}]
    return [mend(value) if isinstance(value, dict) else text]


def read_calls(name: str, pieces: list[str], echo: dict[str, Any]) -> list[ToolCall]:
    """`echo` is what must go back with the first. Raises `CutOffCall`."""
    return [
        ToolCall(name=mend(name), arguments=arguments, provider_data={} if position else mend(echo))
        for position, arguments in enumerate(read_arguments(pieces))
    ]


def whole_calls(read: Callable[[], list[ToolCall]], *, out_of_room: bool) -> tuple[list[ToolCall], bool]:
    """Returns a reply's calls, and whether it was cut short. None of a cut reply's calls may run."""
    if out_of_room:
        return [], True
    try:
        return read(), False
    except CutOffCall:
        return [], True


def _repaired(text: str, *, otherwise: str) -> dict[str, Any] | str:
    if is_cut_off(text):
        raise CutOffCall
    value = loose_object(text)
    return otherwise if value is None else value


def _split_glued(text: str) -> list[dict[str, Any] | str]:
    objects: list[dict[str, Any] | str] = []
    rest = text
    while rest:
        try:
            value, rest = decode_first(rest)
        except ValueError:
            if is_unterminated(rest):
                raise CutOffCall from None
            return [_repaired(text, otherwise=text)]
        if not isinstance(value, dict):
            return [_repaired(text, otherwise=text)]
        # An empty object is a placeholder and an equal one is a resend. Neither may run as a second call.
        if value and (value := mend(value)) not in objects:
            objects.append(value)
    return objects or [{}]
