"""Runs a model. This is the only module that imports torch, and only a model's host imports it."""

# pyright: reportMissingImports=false
import os

# Otherwise transformers may fetch and run compiled kernels from the hub.
os.environ["USE_HUB_KERNELS"] = "NO"

import codecs
import operator
import re
from collections.abc import Generator
from itertools import takewhile
from pathlib import Path
from typing import Any

import llguidance
import llguidance.hf
import torch
import transformers
from jinja2 import TemplateError

from ....errors import DefinitionError, ModelError
from ...schema.messages import Tokens
from .protocol import GenerateRequest, Step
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
        self._cache: Any = None
        self._cached: list[int] = []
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
            dtype="auto" if device else torch.float32,  # most CPUs only emulate half precision
            use_safetensors=True,
            attn_implementation=None,  # otherwise the model's config could name a kernel on the hub
            experts_implementation=None,
            output_loading_info=True,
            **local_only,
        )
        if missing := report["missing_keys"]:  # transformers would fill them with noise
            raise ValueError(f"its weights lack {min(missing)}")
        self._model = model.to(device or "cpu").eval()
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
        unread = self._reuse_cache(prompt)
        while len(unread) > _PREFILL_TOKENS:
            self._forward(unread[:_PREFILL_TOKENS])
            unread = unread[_PREFILL_TOKENS:]
            yield Step()
        decoder = codecs.getincrementaldecoder("utf-8")("replace")  # a token may be part of a character
        written, is_done = 0, False
        while not is_done and written < min(cap, room):
            token = self._choose(self._forward(unread), matcher, request.temperature)
            unread, written = [token], written + 1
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

    def _reuse_cache(self, prompt: list[int]) -> list[int]:
        """Crops the cache to the prefix shared with the last prompt, and returns the tokens left to read."""
        shared = sum(takewhile(bool, map(operator.eq, self._cached, prompt[:-1])))
        # Only a plain attention cache can be cropped: sliding and recurrent layers discard earlier state.
        layers = getattr(self._cache, "layers", None)
        if not (shared and layers and all(type(layer) is transformers.DynamicLayer for layer in layers)):
            self._cache, shared = None, 0
        elif surplus := len(self._cached) - shared:
            self._cache.crop(-surplus)
        self._cached = prompt[:shared]
        return prompt[shared:]

    @torch.inference_mode()
    def _forward(self, tokens: list[int]) -> torch.Tensor:
        """Runs the model on `tokens`, and returns the logits of the next token."""
        cache, cached = self._cache, self._cached
        self._cache, self._cached = None, []  # a pass that fails leaves the cache half written
        ids = torch.tensor([tokens], device=self._model.device)
        output = self._model(input_ids=ids, cache=cache, use_cache=True, logits_to_keep=1)
        self._cache, self._cached = output.cache, cached + tokens
        return output.logits[0, -1, : self._vocabulary.vocab_size].float().cpu()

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
