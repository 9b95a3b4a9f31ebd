"""The known providers, and a model's settings once the environment has been read."""

from contextlib import suppress
from dataclasses import KW_ONLY, dataclass
from functools import cache
from typing import Any, Literal

from ..schema.messages import Tokens

Api = Literal["chat", "responses", "messages"]


@dataclass(frozen=True)
class Provider:
    """A provider's defaults, and the ways in which its API departs from the others."""

    base_url: str | None
    key_variable: str
    _: KW_ONLY
    needs_key: bool = True
    api: Api = "chat"
    window: int = 32_768
    """The window of an unlisted model. Too small costs a summary; too large fails a call."""
    catalogue: str | None = None
    """The provider's ID in genai-prices."""
    output_cap_field: str = "max_tokens"  # DeepSeek and Ollama silently ignore the newer name
    schema_with_tools: bool = False
    """Whether the model can still call tools while its text is constrained to a schema."""
    takes_schemas: bool = True
    """Whether it accepts an output schema. If not, it can only be asked for any JSON object."""
    required_field: Literal["reasoning_content", "thought_signature"] | None = None
    """A field that it requires on every earlier assistant turn, whichever model wrote the turn."""
    truncates_silently: bool = False
    """Whether it drops part of an overlong request without reporting an error."""


PROVIDERS = {
    "openai": Provider(
        "https://api.openai.com/v1",
        "OPENAI_API_KEY",
        api="responses",
        window=128_000,
        catalogue="openai",
        output_cap_field="max_completion_tokens",
        schema_with_tools=True,
    ),
    "anthropic": Provider(
        "https://api.anthropic.com/v1",
        "ANTHROPIC_API_KEY",
        api="messages",
        window=200_000,
        catalogue="anthropic",
        schema_with_tools=True,
    ),
    "deepseek": Provider(
        "https://api.deepseek.com/v1",
        "DEEPSEEK_API_KEY",
        window=64_000,
        catalogue="deepseek",
        takes_schemas=False,
        required_field="reasoning_content",
    ),
    "qwen": Provider(
        "https://dashscope-intl.aliyuncs.com/compatible-mode/v1", "DASHSCOPE_API_KEY", takes_schemas=False
    ),
    "gemini": Provider(
        "https://generativelanguage.googleapis.com/v1beta/openai",
        "GEMINI_API_KEY",
        window=128_000,
        catalogue="google",
        required_field="thought_signature",
    ),
    "openrouter": Provider("https://openrouter.ai/api/v1", "OPENROUTER_API_KEY", catalogue="openrouter"),
    # 4096 is the server's smallest default window, whatever the model itself supports.
    "ollama": Provider(
        "http://127.0.0.1:11434/v1", "OLLAMA_API_KEY", needs_key=False, window=4096, truncates_silently=True
    ),
    "compat": Provider(None, "TRIGA_MODEL_KEY", needs_key=False),
}


@cache
def default_window(provider: Provider, remote_name: str) -> int:
    with suppress(ValueError):
        if entry := _look_up(provider, remote_name):
            return entry.model.context_window or provider.window
    return provider.window


def listed_cost(provider: Provider, remote_name: str, tokens: Tokens) -> float | None:
    read = min(tokens.cache_read, tokens.input)
    cached = {"cache_read_tokens": read, "cache_write_tokens": min(tokens.cache_written, tokens.input - read)}
    entry = _look_up(provider, remote_name, input_tokens=tokens.input, output_tokens=tokens.output, **cached)
    return float(entry.total_price) if entry else None


def _look_up(provider: Provider, remote_name: str, **usage: Any) -> Any:
    """Returns the catalogue's entry for a model, with the price of `usage`, or None if it is not listed."""
    if provider.catalogue is None:
        return None
    # Imported here, since its bundled data takes a fifth of a second to load. It makes no request.
    from genai_prices import Usage, calc_price

    with suppress(LookupError):
        return calc_price(Usage(**usage), remote_name, provider_id=provider.catalogue)


@dataclass(frozen=True, kw_only=True)
class Endpoint:
    """The settings of a model that is called over HTTP, with every default filled in."""

    name: str
    """The name with the provider's prefix, as replies and errors show it."""
    remote_name: str
    provider: Provider
    api: Api
    base_url: str
    prompted: bool
    max_tokens: int | None
    temperature: float | None
    timeout: float
    first_byte_timeout: float
    idle_timeout: float
    retries: int
    context_window: int | None

    def __repr__(self) -> str:
        return f"<Endpoint {self.label}>"

    @property
    def label(self) -> str:
        """Names the endpoint in errors. It omits the URL's query, where some gateways take a key."""
        return f"{self.name} at {self.base_url.partition('?')[0]}"

    @property
    def window(self) -> int:
        return self.context_window or default_window(self.provider, self.remote_name)
