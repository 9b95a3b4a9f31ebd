"""Runs a model. Only a model's host imports this module, and so torch."""

# pyright: reportMissingImports=false
import os

# Otherwise transformers may fetch and run compiled kernels from the hub.
os.environ["USE_HUB_KERNELS"] = "NO"

import codecs
import re
from collections.abc import Callable, Generator, Iterator
from pathlib import Path
from typing import Any

import llguidance
import llguidance.hf
import torch
import transformers
from jinja2 import TemplateError

from ....errors import DefinitionError, ModelError
from ...schema.messages import Tokens
from .precision import cpu_dtype, pack_weights
from .protocol import GenerateRequest, Step
from .sequences import Sequence, Sequences, draft
from .weights import first_line

DEFAULT_MAX_TOKENS = 2048
_MIN_REPLY_TOKENS = 32  # with less room than this, the history should be compacted instead
_PREFILL_TOKENS = 128  # a prompt is read in chunks, between which a call can be cancelled
# Flexible whitespace lets a small model pad forever. Keywords that no grammar can express are checked later.
_JSON_OPTIONS: Any = {
    "whitespace_flexible": False,
    "item_separator": ", ",
    "key_separator": ": ",
    "coerce_one_of": True,
    "lenient": True,
}


class Engine:
    """Generates one reply at a time with transformers. It is not thread-safe."""

    def __init__(self, name: str, folder: Path, threads: int) -> None:
        torch.set_num_threads(threads)
        transformers.logging.disable_progress_bar()
        try:
            self._load(folder)
            self._prompt([{"role": "user", "content": "Hello"}])
        except Exception as error:
            if "trust_remote_code" in str(error) or "USE_HUB_KERNELS" in str(error):
                raise DefinitionError(
                    f"{name} needs code that comes with the model, and Triga never runs that. "
                    "Choose a model that transformers knows, or upgrade transformers."
                ) from None
            raise DefinitionError(
                f"{name} cannot be loaded ({first_line(error)}). Get it again, or choose another model."
            ) from None

    def _load(self, folder: Path) -> None:
        local_only: Any = {"local_files_only": True, "trust_remote_code": False}
        device = torch.accelerator.current_accelerator(check_available=True)
        config = transformers.AutoConfig.from_pretrained(folder, **local_only)
        self._tokenizer: Any = transformers.AutoTokenizer.from_pretrained(folder, **local_only)
        loader: Any = transformers.AutoModelForCausalLM
        model, report = loader.from_pretrained(
            folder,
            config=config,
            dtype="auto" if device else cpu_dtype(),
            use_safetensors=True,
            attn_implementation=None,  # otherwise the model's config could name a kernel on the hub
            experts_implementation=None,
            output_loading_info=True,
            **local_only,
        )
        if missing := report["missing_keys"]:  # transformers would fill them with noise
            raise ValueError(f"its weights lack {min(missing)}")
        self._model = model.to(device or "cpu").eval()
        if not device:
            pack_weights(self._model)
        self._sequences = Sequences(self._model)
        # In half precision, a pass over a few tokens takes little longer than a pass over one.
        self._drafts = model.dtype is not torch.float32
        eos = model.generation_config.eos_token_id
        eos_ids = [self._tokenizer.eos_token_id, *(eos if isinstance(eos, list) else [eos])]
        self._eos_ids = [token for token in dict.fromkeys(eos_ids) if token is not None]
        self._vocabulary = llguidance.hf.from_tokenizer(self._tokenizer, eos_token=self._eos_ids)
        special = [token.content for token in self._tokenizer.added_tokens_decoder.values() if token.special]
        pattern = "|".join(re.escape(text) for text in special if len(text) > 1)
        self._special_tokens = re.compile(pattern or "(?!)")

    def generate(self, request: GenerateRequest) -> Generator[Step, None, None]:
        """Yields a reply in small steps, so that the caller can cancel between them. Raises `ModelError`."""
        prompt = self._prompt(request.turns)
        room = request.window - len(prompt)
        cap = request.max_tokens or DEFAULT_MAX_TOKENS
        if room < min(cap, _MIN_REPLY_TOKENS):
            raise ModelError(
                f"cannot take a request this long ({len(prompt)} tokens, in a window of {request.window}). "
                "Shorten the input or the tools' results, or use a model with a larger context.",
                code="model_context_overflow",
            )
        matcher = None if request.output_schema is None else self._matcher(request.output_schema)
        sequence = self._sequences.start_of(prompt, request.window)
        while len(unread := prompt[len(sequence.tokens) :]) > _PREFILL_TOKENS:
            sequence.read(unread[:_PREFILL_TOKENS])
            yield Step()
        tokens = self._tokens(sequence, unread, lambda each: self._choose(each, matcher, request.temperature))
        decoder = codecs.getincrementaldecoder("utf-8")("replace")  # a token may be part of a character
        written, is_done = 0, False
        while not is_done and written < min(cap, room):
            token, written = next(tokens), written + 1
            is_done = token in self._eos_ids or (matcher is not None and matcher.is_stopped())
            if token not in self._eos_ids and not self._vocabulary.is_special_token(token):
                yield Step(text=decoder.decode(self._vocabulary.decode_bytes([token])))
        yield Step(tokens=Tokens(input=len(prompt), output=written), cut_short=not is_done)

    def _prompt(self, turns: list[dict[str, str]]) -> list[int]:
        # A zero-width space stops a control token within a message from ending the turn.
        turns = [
            turn
            | {"content": self._special_tokens.sub(lambda m: f"{m[0][0]}\u200b{m[0][1:]}", turn["content"])}
            for turn in turns
        ]
        try:
            text = self._render(turns)
        except TemplateError as error:
            message = f"has a chat template that refused the conversation ({first_line(error)})."
            raise ModelError(message, code="model_bad_request") from None
        return self._tokenizer.encode(text, add_special_tokens=False, verbose=False)

    def _render(self, turns: list[dict[str, str]]) -> str:
        options = {"tokenize": False, "add_generation_prompt": True, "enable_thinking": False}
        try:
            return self._tokenizer.apply_chat_template(turns, **options)
        except TemplateError:
            if len(turns) < 2 or turns[0]["role"] != "system":
                raise
        system, first, *rest = turns  # some templates have no system role
        merged = first | {"content": f"{system['content']}\n\n{first['content']}"}
        return self._tokenizer.apply_chat_template([merged, *rest], **options)

    def _matcher(self, schema: dict[str, Any]) -> llguidance.LLMatcher:
        grammar = llguidance.LLMatcher.grammar_from_json_schema(schema, defaults=_JSON_OPTIONS)
        matcher = llguidance.LLMatcher(self._vocabulary, grammar, log_level=0)
        _check_matcher(matcher)
        return matcher

    def _tokens(
        self, sequence: Sequence, unread: list[int], choose: Callable[[torch.Tensor], int]
    ) -> Iterator[int]:
        """Yields the tokens that follow. Replies often copy their prompt, so each pass also tries a draft.

        A drafted token counts only if it is the one that is chosen, so a draft never changes the reply.
        """
        while True:
            known = sequence.tokens + unread
            drafted = draft(known) if self._drafts and sequence.can_crop else []
            predictions = sequence.read(unread + drafted, len(drafted) + 1)
            for accepted, logits in enumerate(predictions):
                yield (token := choose(logits[: self._vocabulary.vocab_size]))
                if drafted[accepted : accepted + 1] != [token]:
                    sequence.crop(len(known) + accepted)
                    unread = [token]
                    break

    def _choose(
        self, logits: torch.Tensor, matcher: llguidance.LLMatcher | None, temperature: float | None
    ) -> int:
        if matcher is not None:
            allowed = torch.frombuffer(bytearray(matcher.compute_logit_bias()), dtype=torch.uint8)
            logits = logits.masked_fill(allowed[: len(logits)] == 0, -torch.inf)
        token = self._sample(logits, temperature)
        if matcher is not None:
            matcher.consume_token(token)
            _check_matcher(matcher)
        return token

    def _sample(self, logits: torch.Tensor, temperature: float | None) -> int:
        """Samples with the model's published settings, except for a temperature that is given."""
        config = self._model.generation_config
        if temperature is None:
            temperature = float(config.temperature or 1) if config.do_sample else 0.0
        if temperature < 1e-4:
            return int(logits.argmax())
        best, tokens = logits.topk(min(config.top_k or 50, len(logits)))
        probabilities = torch.softmax(best / temperature, 0)
        probabilities[probabilities.cumsum(0) - probabilities >= (config.top_p or 1.0)] = 0
        return int(tokens[torch.multinomial(probabilities, 1)])


def _check_matcher(matcher: llguidance.LLMatcher) -> None:
    if matcher.is_error():
        reason = first_line(ValueError(matcher.get_error()))
        raise ModelError(
            f"cannot be held to this schema ({reason}). Simplify the tools' parameters or the output's type.",
            code="model_bad_request",
        )
