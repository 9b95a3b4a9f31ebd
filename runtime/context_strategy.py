"""`ContextStrategy`: how an agent's older messages are compacted when they fill its model's window."""

from typing import Literal, get_args

from ..errors import DefinitionError
from .models.chain import Models, as_chain

Kind = Literal["full", "window", "summary", "facts"]
_SMALLEST_WINDOW = 256


class ContextStrategy:
    """Older messages are kept ("full"), left out ("window"), or replaced by a "summary" or their "facts".

    Args:
        model: Writes the summary or the facts. By default, the agent's own model.
        tokens: The window to stay within, if it should be smaller than the model's own.
        files: Whether images and PDFs are shown to the model. If not, it gets only their names and IDs.
    """

    files = True  # for an instance that an earlier release pickled

    def __init__(
        self,
        kind: Kind = "summary",
        *,
        model: Models | None = None,
        tokens: int | None = None,
        files: bool = True,
    ) -> None:
        if kind not in get_args(Kind):
            kinds = ", ".join(map(repr, get_args(Kind)))
            raise DefinitionError(f"context must be one of {kinds}, or a ContextStrategy; not {kind!r:.80}.")
        if tokens is not None and (not isinstance(tokens, int) or tokens < _SMALLEST_WINDOW):
            raise DefinitionError(
                f"ContextStrategy: tokens must be {_SMALLEST_WINDOW} or more, not {tokens!r}."
            )
        if not isinstance(files, bool):
            raise DefinitionError(f"ContextStrategy: files must be True or False, not {files!r:.80}.")
        self.files = files
        self.kind: Kind = kind
        self.tokens = tokens
        self.model = as_chain(model)
        if self.model and (kind in ("full", "window") or self.model.rules or self.model.ends_with_person):
            raise DefinitionError(
                "ContextStrategy: only 'summary' and 'facts' take a model, and only models."
            )

    def window_of(self, model_window: int) -> int:
        return min(self.tokens or model_window, model_window)
