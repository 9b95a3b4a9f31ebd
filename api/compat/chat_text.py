"""Turns an agent's events into append-only text, which is all that a chat stream can carry."""

from ...runtime.schema import events as ev
from ...runtime.schema.events import AnyEvent


class ChatTextStream:
    """Computes the text to append to a chat stream for each event.

    Deltas are not ordered relative to replies, and may retract text. Sent text cannot be retracted, so
    text that does not continue it starts a new passage after a blank line.
    """

    def __init__(self, task: str | None, *, after_decision: str | None = None) -> None:
        """Streams the text of `task`, if any. What precedes `after_decision` went in an earlier response."""
        self._task = task
        self._silent_until = after_decision
        self._drafts: dict[int, str] = {}
        self._turn = 1
        self._passage = ""
        self._is_passage_over = False

    def feed(self, event: AnyEvent) -> str:
        appended = ""
        if isinstance(event, ev.DecisionOpened) and event.data["decision"] == self._silent_until:
            self._silent_until = None
        if self._task and isinstance(event, ev.TaskCreated) and event.data.get("continues") == self._task:
            self._task, self._turn, self._drafts = event.task, 1, {}  # it is the agent of a handoff
        if event.task != self._task:
            return ""
        if isinstance(event, ev.TextDelta) and event.data["turn"] >= self._turn:
            draft = self._drafts.get(event.data["turn"], "")
            if event.data["offset"] <= len(draft):  # after a gap, the reply will bring the rest
                self._drafts[event.data["turn"]] = draft[: event.data["offset"]] + event.data["text"]
        elif isinstance(event, ev.ModelReplied):
            appended = self._advance_to(event.data.get("text", ""))
            self._drafts.pop(self._turn, None)
            self._turn, self._is_passage_over = self._turn + 1, True
        return appended + self._advance_to(self._drafts.get(self._turn, ""))

    def close(self, answer: str) -> str:
        self._silent_until, self._is_passage_over = None, answer != self._passage
        return self._advance_to(answer)

    def _advance_to(self, text: str) -> str:
        """Returns what to append so that the stream ends with `text`."""
        passage = "" if self._is_passage_over else self._passage
        if self._silent_until or passage.startswith(text):
            return ""
        is_continued = text.startswith(passage) and not (self._is_passage_over and self._passage)
        self._passage, self._is_passage_over = text, False
        return text[len(passage) :] if is_continued else f"\n\n{text}"
