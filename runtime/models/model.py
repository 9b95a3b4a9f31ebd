"""`Model`: which model to call, where, and how."""

import importlib.util
from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass, field
from typing import Any, Literal, get_args

from ...errors import DefinitionError
from ...tools.rate import Rate
from ..redaction.provider_keys import register_key
from ..schema.messages import ModelClient, Sight, Tokens
from .addresses import aws_region, base_url_of, check_url, environment
from .endpoint import (
    PROVIDERS,
    Api,
    Effort,
    Endpoint,
    Provider,
    default_window,
    is_named_small,
    listed_cost,
    provider_of,
    sight_of,
)
from .keys import ApiKey, WeightedKeys, is_valid_key, parse_keys
from .local import weights
from .local.model import PREFIX as LOCAL
from .local.model import LocalModel
from .request_options import check_effort, parse_extra_body, parse_headers, register_secret_headers
from .wrappers import InstructedClient

_TOOL_MODES = ("native", "prompted")
_CLOUD_LIBRARIES = {"azure": "azure.identity", "bedrock": "botocore", "vertex": "google.auth"}


@dataclass(frozen=True)
class Model:
    """A model, named `"provider:name"`. It holds no connection, and reads the environment only when used.

    Args:
        name: Such as `"openai:gpt-6.1-sol"`, or `"compat:qwen3"` for any OpenAI-compatible server.
        base_url: Where the API starts, usually ending in `/v1`. Defaults to the provider's variable, such
            as `OPENAI_BASE_URL`, and then to its public API.
        api: `"chat"`, `"responses"` or `"messages"`, for a gateway. Defaults to the provider's.
        api_key: A key, a function that returns one, a list of those, or a dict from those to weights.
            Defaults to the provider's variable, such as `OPENAI_API_KEY`, and then to a cloud's credentials.
        instructions: Text that this model gets after the agent's own instructions.
        tool_mode: `"prompted"` for a model without tool calls of its own. Defaults to `TRIGA_TOOL_MODE`,
            then to `"prompted"` if its name gives a size under 5B, and otherwise to `"native"`.
        vision: Whether the model sees images. Defaults to `TRIGA_VISION`, then to what its provider and
            its name suggest.
        max_tokens: The cap on one reply. Defaults to the server's.
        temperature: Defaults to the server's.
        effort: How much the model reasons, from `"none"` to `"max"`. Defaults to the server's.
        headers: HTTP headers for every request. Their values are treated as secrets.
        extra_body: Fields that are merged into the JSON of every request.
        context_window: The tokens that a request and its reply may hold. Defaults to the model's published
            window, or else to a low figure for its provider.
        timeout: Seconds for one call, with all its retries.
        first_byte_timeout: Seconds until the model's first output. Defaults to `idle_timeout`.
        idle_timeout: Seconds that the model may be silent within its reply.
        retries: How often a call is repeated after a transient failure.
        input_price: US dollars for a million tokens. With `output_price`, it replaces the published price.
        rate: How often each key may be used across the cluster, such as `"500/min"`.
        token_rate: The same for tokens.
    """

    name: str
    _: KW_ONLY
    base_url: str | None = field(default=None, repr=False)  # some gateways take a key in the query
    api: Api | None = None
    api_key: ApiKey | WeightedKeys | None = field(default=None, repr=False, hash=False)
    instructions: str = ""
    tool_mode: Literal["native", "prompted"] | None = None
    vision: bool | None = None
    max_tokens: int | None = None
    temperature: float | None = None
    effort: Effort | None = None
    headers: Mapping[str, str] | None = field(default=None, repr=False, hash=False)
    extra_body: Mapping[str, Any] | None = field(default=None, repr=False, hash=False)
    context_window: int | None = None
    timeout: float = 600
    first_byte_timeout: float | None = None
    idle_timeout: float = 180
    retries: int = 3
    input_price: float | None = None
    output_price: float | None = None
    rate: str | None = None
    token_rate: str | None = None

    def __post_init__(self) -> None:
        _check_name(self.name)
        if self.base_url is not None:
            check_url(self.base_url, f"The base_url of {self.name}")
        if self.tool_mode is not None:
            _check_tool_mode(self.tool_mode, f"The tool_mode of {self.name}")
        if self.api is not None and self.api not in get_args(Api):
            raise DefinitionError(f'The api of {self.name} must be "chat", "responses" or "messages".')
        if not isinstance(self.vision, bool | None):
            raise DefinitionError(
                f"The vision of {self.name} must be True or False, not {self.vision!r:.80}."
            )
        if self.api_key is not None:  # stored as an immutable copy that no repr shows
            object.__setattr__(self, "api_key", parse_keys(self.api_key, f"The api_key of {self.name}"))
        if not isinstance(self.instructions, str):
            raise DefinitionError(f"The instructions of {self.name} must be a string.")
        self._check_numbers("max_tokens", "context_window", whole=True, optional=True)
        self._check_numbers("first_byte_timeout", optional=True)
        self._check_numbers("temperature", zero=True, optional=True)
        self._check_numbers("timeout", "idle_timeout")
        self._check_numbers("retries", whole=True, zero=True)
        if self.input_price is not None or self.output_price is not None:
            self._check_numbers("input_price", "output_price", zero=True)
        _ = self.rates  # parsing them validates them
        if self.local:
            self._check_local()
        self._check_request_options()

    @property
    def rates(self) -> tuple[Rate | None, Rate | None]:
        return Rate.of(self.rate, self.name), Rate.of(self.token_rate, self.name)

    def cost_of(self, tokens: Tokens) -> float | None:
        if self.input_price is not None and self.output_price is not None:
            return (tokens.input * self.input_price + tokens.output * self.output_price) / 1e6
        return 0 if self.local else listed_cost(self._provider, self.name.partition(":")[2], tokens)

    @property
    def local(self) -> LocalModel | None:
        """Identifies the model's host if Triga hosts the model itself, and is otherwise None."""
        return LocalModel(self.name) if self.name.startswith(LOCAL) else None

    @property
    def address(self) -> str:
        return self.name if self.local else self.endpoint().label

    @property
    def is_prompted(self) -> bool:
        return bool(self.local) or self.endpoint().prompted

    @property
    def window(self) -> int:
        if self.local:
            return weights.window_of(self.local.reference, self.context_window)
        return self.context_window or default_window(self._provider, self.name.partition(":")[2])

    @property
    def sight(self) -> Sight:
        if self.local:
            return "text"
        vision = _vision_from_environment() if self.vision is None else self.vision
        return sight_of(self._provider, self.name.partition(":")[2], vision)

    def check(self) -> None:
        """Raises `DefinitionError` if a key or URL is missing. It calls no server and no key's function."""
        if self.local:
            weights.check(self.local.reference)
        else:
            self._keys(self.endpoint())
            _vision_from_environment()

    def connect(self) -> ModelClient:
        """Makes a client for the running event loop."""
        # The clients are imported here, so that defining an app does not pay for their libraries.
        if self.local:
            from .local.client import LocalClient
            from .prompted import PromptedClient

            client = PromptedClient(LocalClient(self))
        else:
            from .providers.connect import connect

            endpoint = self.endpoint()
            client = connect(endpoint, self._keys(endpoint))
        return InstructedClient(client, self.instructions) if self.instructions else client

    def endpoint(self) -> Endpoint:
        """Returns the settings of a remote model, with defaults from the environment."""
        provider, remote_name = self._provider, self.name.partition(":")[2]
        if provider.cloud == "vertex" and remote_name.startswith("gemini"):
            remote_name = f"google/{remote_name}"
        api = self.api or provider.api
        # Chat Completions sends nothing while a model reasons in private, however long that takes.
        reasons_unseen = api == "chat" and self.effort in ("high", "xhigh", "max")

        # A small model is right more often when a schema holds it to one call or an answer.
        suited = "prompted" if is_named_small(remote_name) else "native"
        tool_mode = self.tool_mode or environment("TRIGA_TOOL_MODE") or suited
        _check_tool_mode(tool_mode, "TRIGA_TOOL_MODE")

        return Endpoint(
            name=self.name,
            remote_name=remote_name,
            provider=provider,
            api=api,
            base_url=base_url_of(self.name, provider, self.base_url),
            prompted=tool_mode == "prompted",
            max_tokens=self.max_tokens,
            temperature=self.temperature,
            effort=self.effort,
            headers=self.headers or {},
            extra_body=self.extra_body or {},
            timeout=self.timeout,
            first_byte_timeout=self.first_byte_timeout
            or (self.timeout if reasons_unseen else self.idle_timeout),
            idle_timeout=self.idle_timeout,
            retries=self.retries,
            context_window=self.context_window,
        )

    @property
    def _provider(self) -> Provider:
        return provider_of(self.name, self.api)

    def _keys(self, endpoint: Endpoint) -> WeightedKeys:
        register_secret_headers(endpoint.headers)
        provider = endpoint.provider
        variable = provider.key_variable
        if provider is PROVIDERS["azure"] and environment("AZURE_OPENAI_AD_TOKEN"):
            variable = "AZURE_OPENAI_AD_TOKEN"
        fix = f"{variable} or pass Model(..., api_key=...)"
        api_key = self.api_key
        if api_key is None:
            # A header of one's own stands for the key, which must not go along to that gateway.
            api_key = "" if "authorization" in endpoint.headers else environment(variable)
            if api_key and not is_valid_key(api_key):
                raise DefinitionError(f"The API key of {self.name} is not printable ASCII. Correct {fix}.")
        keys = parse_keys(api_key, f"The api_key of {self.name}")
        first = keys.entries[0][0]
        if isinstance(first, str) and not first.strip() and "authorization" not in endpoint.headers:
            if provider.cloud:
                _check_cloud(endpoint, provider.cloud)
            elif provider.needs_key:
                raise DefinitionError(f"{self.name} has no API key. Set {fix}.")
        for key, _ in keys.entries:
            if isinstance(key, str):
                register_key(key)
        return keys

    def _check_request_options(self) -> None:
        """Validates them, and stores copies, so that a later change to the caller's dict has no effect."""
        if self.effort is not None:
            check_effort(self.effort, self.api or self._provider.api, self.name)
        if self.headers is not None:
            object.__setattr__(self, "headers", parse_headers(self.headers, self.name))
        if self.extra_body is not None:
            body = parse_extra_body(self.extra_body, self.name, has_effort=self.effort is not None)
            object.__setattr__(self, "extra_body", body)

    def _check_local(self) -> None:
        of_requests = ("effort", "headers", "extra_body", "first_byte_timeout", "rate", "token_rate")
        for option in ("base_url", "api", "api_key", *of_requests):
            if getattr(self, option) is not None:
                raise DefinitionError(f"{self.name} is hosted by Triga, and takes no {option}. Leave it out.")
        if self.vision:
            raise DefinitionError(
                f"{self.name} takes only text. Serve a vision model through compat: instead."
            )
        if self.tool_mode == "native":
            raise DefinitionError(f'The tool_mode of {self.name} is always "prompted". Leave it out.')

    def _check_numbers(
        self, *options: str, whole: bool = False, zero: bool = False, optional: bool = False
    ) -> None:
        for option in options:
            value = getattr(self, option)
            is_number = isinstance(value, int if whole else (int, float)) and not isinstance(value, bool)
            is_valid = is_number and (0 < value < float("inf") or (zero and value == 0))
            if not is_valid and not (optional and value is None):
                kind = "a whole number" if whole else "a number"
                bound = "of 0 or more" if zero else "above 0"
                raise DefinitionError(f"The {option} of {self.name} must be {kind} {bound}, not {value!r}.")


def _check_cloud(endpoint: Endpoint, extra: str) -> None:
    """Checks what a cloud's credentials need, without looking for them, which may use the network."""
    try:
        is_installed = importlib.util.find_spec(_CLOUD_LIBRARIES[extra]) is not None
    except ModuleNotFoundError:
        is_installed = False
    if not is_installed:
        raise DefinitionError(
            f"{endpoint.name} has no API key, and its cloud's credentials need Triga's `{extra}` extra. "
            f"In Triga's folder, run: pip install '.[{extra}]'"
        )
    if extra == "bedrock":
        aws_region(endpoint.name, endpoint.base_url)


def _check_name(name: object) -> None:
    known = f"The providers are {', '.join(PROVIDERS)} and local; compat is any OpenAI-compatible server."
    prefix, _, remote_name = name.partition(":") if isinstance(name, str) else ("", "", "")
    if not prefix or not remote_name.strip():
        raise DefinitionError(f'A model is named "provider:name", not {name!r}. {known}')
    if prefix not in PROVIDERS and f"{prefix}:" != LOCAL:
        raise DefinitionError(f"The model {name!r} has the unknown provider {prefix!r}. {known}")


def _vision_from_environment() -> bool | None:
    given = environment("TRIGA_VISION").lower()
    if given not in ("", "1", "true", "0", "false"):
        raise DefinitionError(f"TRIGA_VISION must be 1 or 0, not {given!r:.80}.")
    return given in ("1", "true") if given else None


def _check_tool_mode(mode: str, source: str) -> None:
    if mode not in _TOOL_MODES:
        raise DefinitionError(f'{source} must be "native" or "prompted", not {mode!r}.')
