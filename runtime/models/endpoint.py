"""The known providers, and a model's settings once the environment has been read."""

import os
import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import KW_ONLY, dataclass, field, replace
from functools import cache
from typing import Any, Literal

from ..schema.messages import Sight, Tokens

Api = Literal["chat", "responses", "messages"]
Effort = Literal["none", "minimal", "low", "medium", "high", "xhigh", "max"]

SUGGESTED_MODEL = "openai:gpt-6.1-sol"
"""The model that messages, the starter and the examples name."""


@dataclass(frozen=True, eq=False)
class Provider:
    """A provider's defaults, and the ways in which its API departs from the others."""

    base_url: str | None
    key_variable: str
    url_variables: Mapping[str, str] = field(default_factory=dict)
    """The variables that replace `base_url`, in order, each with the path that follows its value."""
    _: KW_ONLY
    cloud: Literal["azure", "bedrock", "vertex"] | None = None
    """The cloud whose credentials are used when there is no key. It is also the name of the extra."""
    path: str = ""
    """Where the API starts within a cloud's resource."""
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
    takes_any_schema: bool = False
    """Whether an output schema is sent whole, since the server makes a grammar of what it understands."""
    max_chat_tools: int | None = None
    """The most tools in a Chat Completions request. No limit is published for the other APIs."""
    truncates_silently: bool = False
    """Whether it drops part of an overlong request without reporting an error."""
    sight: Sight = "text"
    """What its models take, unless a name says more. Some servers drop an image and let the model guess."""


_OPENAI = Provider(
    "https://api.openai.com/v1",
    "OPENAI_API_KEY",
    {"OPENAI_BASE_URL": ""},
    api="responses",
    window=128_000,
    catalogue="openai",
    output_cap_field="max_completion_tokens",
    schema_with_tools=True,
    max_chat_tools=128,
    sight="pdfs",
)
_AWS_URL = "AWS_ENDPOINT_URL_BEDROCK_RUNTIME"
PROVIDERS = {
    "openai": _OPENAI,
    "anthropic": Provider(
        "https://api.anthropic.com/v1",
        "ANTHROPIC_API_KEY",
        {"ANTHROPIC_BASE_URL": "/v1"},
        api="messages",
        window=200_000,
        catalogue="anthropic",
        sight="pdfs",
        schema_with_tools=True,
    ),
    "azure": replace(
        _OPENAI,
        base_url=None,
        key_variable="AZURE_OPENAI_API_KEY",
        url_variables={"AZURE_OPENAI_ENDPOINT": "/openai/v1"},
        cloud="azure",
        path="/openai/v1",
        catalogue="azure",
    ),
    "bedrock": Provider(
        None,
        "AWS_BEARER_TOKEN_BEDROCK",
        {"AWS_BEDROCK_BASE_URL": "", _AWS_URL: "/openai/v1"},
        cloud="bedrock",
        path="/openai/v1",
        catalogue="aws",
    ),
    "vertex": Provider(
        None,
        "",
        {"GOOGLE_VERTEX_BASE_URL": "/v1"},
        cloud="vertex",
        path="/endpoints/openapi",
        catalogue="google",
    ),
    "deepseek": Provider(
        "https://api.deepseek.com/v1",
        "DEEPSEEK_API_KEY",
        {"DEEPSEEK_BASE_URL": ""},
        window=1_000_000,
        catalogue="deepseek",
        takes_schemas=False,
        required_field="reasoning_content",
        max_chat_tools=128,
    ),
    "qwen": Provider(
        "https://dashscope-intl.aliyuncs.com/compatible-mode/v1",
        "DASHSCOPE_API_KEY",
        {"DASHSCOPE_COMPATIBLE_BASE_URL": ""},
        takes_schemas=False,
    ),
    "gemini": Provider(
        "https://generativelanguage.googleapis.com/v1beta/openai",
        "GEMINI_API_KEY",
        {"GOOGLE_GEMINI_BASE_URL": "/v1beta/openai"},
        window=128_000,
        catalogue="google",
        required_field="thought_signature",
        max_chat_tools=512,
    ),
    "openrouter": Provider("https://openrouter.ai/api/v1", "OPENROUTER_API_KEY", catalogue="openrouter"),
    "ollama": Provider(
        "http://127.0.0.1:11434/v1",
        "OLLAMA_API_KEY",
        {"OLLAMA_HOST": "/v1"},
        needs_key=False,
        window=4096,  # the server's smallest default window, whatever the model itself supports
        takes_any_schema=True,
        truncates_silently=True,
    ),
    "compat": Provider(
        None, "TRIGA_MODEL_KEY", {"TRIGA_MODEL_URL": ""}, needs_key=False, takes_any_schema=True
    ),
}

_CLAUDE: dict[str, Any] = {"api": "messages", "window": 200_000, "schema_with_tools": True, "sight": "pdfs"}
_GPT: dict[str, Any] = {"api": "responses", "window": 128_000, "schema_with_tools": True, "sight": "pdfs"}
# A cloud serves each maker's models through that maker's API. The keys are patterns of a model's name.
_FAMILIES = {
    "azure": {
        "claude": replace(
            PROVIDERS["azure"],
            key_variable="ANTHROPIC_FOUNDRY_API_KEY",
            url_variables={"ANTHROPIC_FOUNDRY_BASE_URL": "/v1"},
            path="/anthropic/v1",
            **_CLAUDE,
        ),
    },
    "bedrock": {
        "claude": replace(
            PROVIDERS["bedrock"],
            url_variables={
                "ANTHROPIC_BEDROCK_BASE_URL": "/anthropic/v1",
                "ANTHROPIC_BEDROCK_MANTLE_BASE_URL": "/v1",
                _AWS_URL: "/anthropic/v1",
            },
            path="/anthropic/v1",
            **_CLAUDE,
        ),
        r"gpt-\d": replace(PROVIDERS["bedrock"], **_GPT),
    },
    "vertex": {
        "claude": replace(
            PROVIDERS["vertex"],
            url_variables={"ANTHROPIC_VERTEX_BASE_URL": ""},
            path="/publishers/anthropic",
            **_CLAUDE,
        ),
        r"gpt-\d": replace(PROVIDERS["vertex"], path="/publishers/openai/v1", **_GPT),
        "gemini": replace(
            PROVIDERS["vertex"], window=1_000_000, required_field="thought_signature", max_chat_tools=512
        ),
    },
    "gemini": {"gemini": replace(PROVIDERS["gemini"], window=1_000_000)},
}
_ALL = [*PROVIDERS.values(), *(each for family in _FAMILIES.values() for each in family.values())]
_SEEING_MODELS = re.compile(
    r"claude|gemini|gpt-(4o|4\.[1-9]|[5-9])|gemma-?[4-9]|llama-?4|pixtral|llava|vision|vlm?(?![a-z])",
    re.IGNORECASE,
)
_BILLIONS = re.compile(r"(?<![a-z\d.])(\d{1,4}(?:\.\d\d?)?)b(?![a-z\d])", re.IGNORECASE)
"""A model's size in its name, as in `qwen3:4b`. It skips the parts of a mixture, as in `8x7b` or `a3b`."""
_FEW_BILLIONS = 5
_UNSIZED_MODELS = re.compile(r"claude|gemini|gpt-\d", re.IGNORECASE)  # in `claude-prod-2b`, 2b is no size
# The variables of one set are different ways to name the same server.
_URL_ALTERNATIVES = [
    *(set(each.url_variables) for each in _ALL),
    {"ANTHROPIC_FOUNDRY_BASE_URL", "ANTHROPIC_FOUNDRY_RESOURCE"},
]
URL_VARIABLES = {name for names in _URL_ALTERNATIVES for name in names}
"""The variables that decide which server gets a key."""


def urls_missing_here(urls: Mapping[str, str]) -> dict[str, str]:
    """Returns those of the variables for whose provider this process's environment names no server."""
    named = {name for names in _URL_ALTERNATIVES if any(map(os.environ.get, names)) for name in names}
    return {name: url for name, url in urls.items() if name not in named}


def provider_of(name: str, api: Api | None) -> Provider:
    """Returns the provider of a model. `api="messages"` marks a deployment of Claude under any name."""
    prefix, _, remote_name = name.partition(":")
    family = "claude" if api == "messages" else remote_name.lower()
    matches = (each for pattern, each in _FAMILIES.get(prefix, {}).items() if re.search(pattern, family))
    return next(matches, PROVIDERS[prefix])


def sight_of(provider: Provider, remote_name: str, vision: bool | None) -> Sight:
    """Returns what a model takes. `vision` is what its user has said, if anything."""
    if vision is None:
        vision = provider.sight != "text" or bool(_SEEING_MODELS.search(remote_name))
    return "text" if not vision else "pdfs" if provider.sight == "pdfs" else "images"


def is_named_small(remote_name: str) -> bool:
    """Returns whether a model's name says that it has only a few billion parameters."""
    sizes = [float(size) for size in _BILLIONS.findall(remote_name)]
    return bool(sizes) and max(sizes) < _FEW_BILLIONS and not _UNSIZED_MODELS.search(remote_name)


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

    if provider.catalogue == "google":  # its APIs take these prefixes, and its catalogue does not
        remote_name = remote_name.removeprefix("google/").removeprefix("models/")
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
    effort: Effort | None
    headers: Mapping[str, str]
    extra_body: Mapping[str, Any]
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

    def tool_count_fault(self, count: int) -> str | None:
        """Returns an error message if the provider would refuse so many tools. A gateway may take more."""
        limit, is_own_server = self.provider.max_chat_tools, self.provider.base_url in (None, self.base_url)
        if not (limit and count > limit and is_own_server) or self.api != "chat" or self.prompted:
            return None
        return (
            f"{self.name} takes at most {limit} tools, and would get {count}. "
            "Choose fewer of a server's tools with include=, or divide them among sub-agents."
        )
