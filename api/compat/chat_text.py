"""An agent's words as a text that only grows, which is all that a chat client can be sent. It has no I/O."""

from ...runtime.schema import events as ev
from ...runtime.schema.events import AnyEvent


class Narration:
    """Deltas come in no order against replies, and may take text back. What was said stays, and a blank
    line sets off whatever follows it.
    """

    def __init__(self, task: str | None, *, after_decision: str | None = None) -> None:
        """It tells the words of `task`, if of any. Those before `after_decision` have been told."""
        self._task = task
        self._silent_until = after_decision
        self._drafts: dict[int, str] = {}
        self._turn = 1
        self._passage = ""
        self._is_passage_over = False

    def feed(self, event: AnyEvent) -> str:
        said = ""
        if isinstance(event, ev.DecisionOpened) and event.data["decision"] == self._silent_until:
            self._silent_until = None
        if event.task != self._task:
            return ""
        if isinstance(event, ev.TextDelta) and event.data["turn"] >= self._turn:
            draft = self._drafts.get(event.data["turn"], "")
            if event.data["offset"] <= len(draft):  # after a gap, the reply will bring the rest
                self._drafts[event.data["turn"]] = draft[: event.data["offset"]] + event.data["text"]
        elif isinstance(event, ev.ModelReplied):
            said = self._say(event.data.get("text", ""))
            self._drafts.pop(self._turn, None)
            self._turn, self._is_passage_over = self._turn + 1, True
        return said + self._say(self._drafts.get(self._turn, ""))

    def close(self, answer: str) -> str:
        self._silent_until, self._is_passage_over = None, answer != self._passage
        return self._say(answer)

    def _say(self, text: str) -> str:
        passage = "" if self._is_passage_over else self._passage
        if self._silent_until or passage.startswith(text):
            return ""
        is_continued = text.startswith(passage) and not (self._is_passage_over and self._passage)
        self._passage, self._is_passage_over = text, False
        return text[len(passage) :] if is_continued else f"\n\n{text}"
