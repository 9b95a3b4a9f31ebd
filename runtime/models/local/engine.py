"""Runs a model. This is the only module that imports torch, and only a model's host imports it."""

# pyright: reportMissingImports=false
import os

# Or transformers may fetch and run compiled kernels from the hub.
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
_LEAST_ROOM = 32  # tokens; with fewer, the history had better be compacted
_READ_AT_ONCE = 128  # tokens of a prompt; between two such reads, a call can be cancelled
# Free white space lets a small model pad for ever. A keyword that no grammar can hold is left to validation.
_JSON: Any = {
    "whitespace_flexible": False,
    "item_separator": ", ",
    "key_separator": ": ",
    "coerce_one_of": True,
    "lenient": True,
}


class Engine:
    """One reply at a time, and one thread at a time."""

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
        safely: Any = {"local_files_only": True, "trust_remote_code": False}
        device = torch.accelerator.current_accelerator(check_available=True)
        config = transformers.AutoConfig.from_pretrained(folder, **safely)
        self._tokenizer: Any = transformers.AutoTokenizer.from_pretrained(folder, **safely)
        loader: Any = transformers.AutoModelForCausalLM
        model, report = loader.from_pretrained(
            folder,
            config=config,
            dtype="auto" if device else torch.float32,  # most CPUs only emulate half precision
            use_safetensors=True,
            attn_implementation=None,  # a configuration could name a kernel on the hub
            experts_implementation=None,
            output_loading_info=True,
            **safely,
        )
        if missing := report["missing_keys"]:  # transformers would fill them with noise
            raise ValueError(f"its weights lack {min(missing)}")
        self._model = model.to(device or "cpu").eval()
        stated = model.generation_config.eos_token_id
        ends = [self._tokenizer.eos_token_id, *(stated if isinstance(stated, list) else [stated])]
        self._ends = [token for token in dict.fromkeys(ends) if token is not None]
        self._vocabulary = llguidance.hf.from_tokenizer(self._tokenizer, eos_token=self._ends)
        marks = [token.content for token in self._tokenizer.added_tokens_decoder.values() if token.special]
        self._marks = re.compile("|".join(re.escape(mark) for mark in marks if len(mark) > 1) or "(?!)")

    def generate(self, request: GenerateRequest) -> Generator[Step, None, None]:
        """Each step is little work, so that the caller can stop after any. Raises `ModelError`."""
        prompt = self._prompt(request.turns)
        room = request.window - len(prompt)
        cap = request.max_tokens or DEFAULT_MAX_TOKENS
        if room < min(cap, _LEAST_ROOM):
            raise ModelError(
                f"cannot take a request this long ({len(prompt)} tokens, in a window of {request.window}). "
                "Shorten the input or the tools' results, or use a model with a larger context.",
                code="model_context_overflow",
            )
        matcher = None if request.output_schema is None else self._matcher(request.output_schema)
        unread = self._resume(prompt)
        while len(unread) > _READ_AT_ONCE:
            self._read(unread[:_READ_AT_ONCE])
            unread = unread[_READ_AT_ONCE:]
            yield Step()
        decoder = codecs.getincrementaldecoder("utf-8")("replace")  # a token may be part of a character
        written, is_whole = 0, False
        while not is_whole and written < min(cap, room):
            token = self._choose(self._read(unread), matcher, request.temperature)
            unread, written = [token], written + 1
            is_whole = token in self._ends or (matcher is not None and matcher.is_stopped())
            if token not in self._ends and not self._vocabulary.is_special_token(token):
                yield Step(text=decoder.decode(self._vocabulary.decode_bytes([token])))
        yield Step(tokens=Tokens(input=len(prompt), output=written), cut_short=not is_whole)

    def _prompt(self, turns: list[dict[str, str]]) -> list[int]:
        # A zero-width space keeps a control token in someone's text from ending their turn.
        turns = [
            turn | {"content": self._marks.sub(lambda m: f"{m[0][0]}\u200b{m[0][1:]}", turn["content"])}
            for turn in turns
        ]
        try:
            text = self._render(turns)
        except TemplateError as error:
            said = f"has a chat template that refused the conversation ({first_line(error)})."
            raise ModelError(said, code="model_bad_request") from None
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
        grammar = llguidance.LLMatcher.grammar_from_json_schema(schema, defaults=_JSON)
        matcher = llguidance.LLMatcher(self._vocabulary, grammar, log_level=0)
        _check(matcher)
        return matcher

    def _resume(self, prompt: list[int]) -> list[int]:
        """Keeps what the last call had in common with this one, and returns what is left to read."""
        shared = sum(takewhile(bool, map(operator.eq, self._cached, prompt[:-1])))
        # Only plain attention can be wound back: a sliding or recurrent layer has forgotten its past.
        layers = getattr(self._cache, "layers", None)
        if not (shared and layers and all(type(layer) is transformers.DynamicLayer for layer in layers)):
            self._cache, shared = None, 0
        elif surplus := len(self._cached) - shared:
            self._cache.crop(-surplus)
        self._cached = prompt[:shared]
        return prompt[shared:]

    @torch.inference_mode()
    def _read(self, tokens: list[int]) -> torch.Tensor:
        """Returns the scores of the token that follows."""
        cache, cached = self._cache, self._cached
        self._cache, self._cached = None, []  # a pass that fails leaves the cache half written
        ids = torch.tensor([tokens], device=self._model.device)
        output = self._model(input_ids=ids, cache=cache, use_cache=True, logits_to_keep=1)
        self._cache, self._cached = output.cache, cached + tokens
        return output.logits[0, -1, : self._vocabulary.vocab_size].float().cpu()

    def _choose(
        self, scores: torch.Tensor, matcher: llguidance.LLMatcher | None, temperature: float | None
    ) -> int:
        if matcher is not None:
            allowed = torch.frombuffer(bytearray(matcher.compute_logit_bias()), dtype=torch.uint8)
            scores = scores.masked_fill(allowed[: len(scores)] == 0, -torch.inf)
        token = self._sample(scores, temperature)
        if matcher is not None:
            matcher.consume_token(token)
            _check(matcher)
        return token

    def _sample(self, scores: torch.Tensor, temperature: float | None) -> int:
        """As the model's publisher advises, unless a temperature is given."""
        advice = self._model.generation_config
        if temperature is None:
            temperature = float(advice.temperature or 1) if advice.do_sample else 0.0
        if temperature < 1e-4:
            return int(scores.argmax())
        best, tokens = scores.topk(min(advice.top_k or 50, len(scores)))
        odds = torch.softmax(best / temperature, 0)
        odds[odds.cumsum(0) - odds >= (advice.top_p or 1.0)] = 0
        return int(tokens[torch.multinomial(odds, 1)])


def _check(matcher: llguidance.LLMatcher) -> None:
    if matcher.is_error():
        said = first_line(ValueError(matcher.get_error()))
        raise ModelError(
            f"cannot be held to this schema ({said}). Simplify the tools' parameters or the output's type.",
            code="model_bad_request",
        )
