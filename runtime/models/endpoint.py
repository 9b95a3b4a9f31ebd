"""The known providers, and a model's settings once the environment has been read."""

from dataclasses import dataclass
from functools import cache
from typing import Literal

from ..schema.messages import Tokens

Api = Literal["chat", "responses", "messages"]


@dataclass(frozen=True, kw_only=True)
class Provider:
    base_url: str | None
    key_variable: str
    needs_key: bool = True
    api: Api = "chat"
    window: int = 32_768
    """For a model that the catalogue does not know. Too small costs a summary; too large, a failed call."""
    catalogue: str | None = None
    """The provider's ID in genai-prices."""
    output_cap_field: str = "max_tokens"  # DeepSeek and Ollama silently ignore the newer name
    schema_with_tools: bool = False
    """The model can still call tools while its text is held to a schema."""
    takes_schemas: bool = True
    """Otherwise it can be asked only for some JSON object."""
    demands: Literal["reasoning_content", "thought_signature"] | None = None
    """What it wants on every earlier turn of a model, whichever model wrote that."""
    cuts_silently: bool = False
    """It drops part of a request that is too long, and reports nothing."""


PROVIDERS = {
    "openai": Provider(
        base_url="https://api.openai.com/v1",
        key_variable="OPENAI_API_KEY",
        api="responses",
        window=128_000,
        catalogue="openai",
        output_cap_field="max_completion_tokens",
        schema_with_tools=True,
    ),
    "anthropic": Provider(
        base_url="https://api.anthropic.com/v1",
        key_variable="ANTHROPIC_API_KEY",
        api="messages",
        window=200_000,
        catalogue="anthropic",
        schema_with_tools=True,
    ),
    "deepseek": Provider(
        base_url="https://api.deepseek.com/v1",
        key_variable="DEEPSEEK_API_KEY",
        window=64_000,
        catalogue="deepseek",
        takes_schemas=False,
        demands="reasoning_content",
    ),
    "qwen": Provider(
        base_url="https://dashscope-intl.aliyuncs.com/compatible-mode/v1",
        key_variable="DASHSCOPE_API_KEY",
        takes_schemas=False,
    ),
    "gemini": Provider(
        base_url="https://generativelanguage.googleapis.com/v1beta/openai",
        key_variable="GEMINI_API_KEY",
        window=128_000,
        catalogue="google",
        demands="thought_signature",
    ),
    "openrouter": Provider(
        base_url="https://openrouter.ai/api/v1", key_variable="OPENROUTER_API_KEY", catalogue="openrouter"
    ),
    "ollama": Provider(
        base_url="http://127.0.0.1:11434/v1",
        key_variable="OLLAMA_API_KEY",
        needs_key=False,
        window=4096,  # the server's smallest default, whatever the model could take
        cuts_silently=True,
    ),
    "compat": Provider(base_url=None, key_variable="TRIGA_MODEL_KEY", needs_key=False),
}


@cache
def usual_window(provider: Provider, remote_name: str) -> int:
    if provider.catalogue is None:
        return provider.window
    # Imported here, since its bundled data takes a fifth of a second to load. It makes no request.
    from genai_prices import Usage, calc_price

    try:
        listed = calc_price(Usage(), remote_name, provider_id=provider.catalogue).model.context_window
    except (LookupError, ValueError):
        listed = None
    return listed or provider.window


def listed_cost(provider: Provider, remote_name: str, tokens: Tokens) -> float | None:
    if provider.catalogue is None:
        return None
    from genai_prices import Usage, calc_price

    read = min(tokens.cache_read, tokens.input)
    usage = Usage(
        input_tokens=tokens.input,
        output_tokens=tokens.output,
        cache_read_tokens=read,
        cache_write_tokens=min(tokens.cache_written, tokens.input - read),
    )
    try:
        return float(calc_price(usage, remote_name, provider_id=provider.catalogue).total_price)
    except LookupError:
        return None


@dataclass(frozen=True, kw_only=True)
class Endpoint:
    name: str
    """With the provider's prefix, as replies and errors give it."""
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
        """For errors. It leaves out the URL's query, where some gateways take a key."""
        return f"{self.name} at {self.base_url.partition('?')[0]}"

    @property
    def window(self) -> int:
        return self.context_window or usual_window(self.provider, self.remote_name)
