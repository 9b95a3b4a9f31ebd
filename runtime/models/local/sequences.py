"""Keeps the token sequences that a model has read, so that it need not read their beginnings again."""

# pyright: reportMissingImports=false
import operator
from itertools import takewhile
from typing import Any

import torch
import transformers

_MOST_KEPT = 16
_LONGEST_DRAFT = 12


class Sequence:
    """Tokens that the model has read, with their attention cache."""

    def __init__(self, model: Any) -> None:
        self.tokens: list[int] = []
        self._model = model
        self._cache: Any = None

    @property
    def can_crop(self) -> bool:
        """Only a plain attention cache can be cropped: sliding and recurrent layers discard earlier state."""
        layers = getattr(self._cache, "layers", ())
        return bool(layers) and all(type(layer) is transformers.DynamicLayer for layer in layers)

    def crop(self, length: int) -> None:
        if surplus := len(self.tokens) - length:
            self._cache.crop(-surplus)
            del self.tokens[length:]

    @torch.inference_mode()
    def read(self, tokens: list[int], predictions: int = 1) -> torch.Tensor:
        """Runs the model on `tokens`, and returns the logits that follow each of the last `predictions`."""
        cache, before = self._cache, self.tokens
        self._cache, self.tokens = None, []  # a pass that fails leaves the cache half written
        ids = torch.tensor([tokens], device=self._model.device)
        output = self._model(input_ids=ids, cache=cache, use_cache=True, logits_to_keep=predictions)
        self._cache, self.tokens = output.cache, before + tokens
        return output.logits[0, -predictions:].float().cpu()


class Sequences:
    """The latest sequences. A team's roles take turns, and each begins its prompts in its own way."""

    def __init__(self, model: Any) -> None:
        self._model = model
        self._kept: list[Sequence] = []

    def start_of(self, prompt: list[int], most_tokens: int) -> Sequence:
        """Returns a sequence that `prompt` continues, and keeps others up to `most_tokens` with it."""

        def shared(sequence: Sequence) -> int:
            return sum(takewhile(bool, map(operator.eq, sequence.tokens, prompt[:-1])))

        others = [sequence for sequence in self._kept if sequence.can_crop]
        # To crop a sequence that shares little would lose more than it saves.
        alike = [sequence for sequence in others if shared(sequence) >= len(sequence.tokens) / 4]
        chosen = max(alike, key=shared, default=Sequence(self._model))
        chosen.crop(shared(chosen))
        others = [sequence for sequence in others if sequence is not chosen][1 - _MOST_KEPT :]
        while others and len(prompt) + sum(len(sequence.tokens) for sequence in others) > most_tokens:
            del others[0]
        self._kept = [*others, chosen]
        return chosen


def draft(tokens: list[int]) -> list[int]:
    """Guesses the next tokens: those that followed the last time that `tokens` ended as they do now."""
    for size in (4, 2, 1):
        ending = tokens[-size:]
        for end in range(len(tokens) - 1, size - 1, -1):
            if tokens[end - 1] == ending[-1] and tokens[end - size : end] == ending:
                return tokens[end : end + min(4 * size, _LONGEST_DRAFT)]
    return []
