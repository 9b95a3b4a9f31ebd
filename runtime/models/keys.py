"""A model's API keys: how they are given, which one a call uses, and when one is tried again."""

import asyncio
import math
import random
from collections.abc import Awaitable, Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from time import monotonic
from typing import Any

from ...errors import DefinitionError, ModelError
from ...tools.checks import needs_arguments
from ...utils.threads import call_user_function
from ..redaction.provider_keys import register_key

KeySource = str | Callable[[], str | Awaitable[str]]
ApiKey = KeySource | Sequence[KeySource] | Mapping[Any, float]

FETCH_TIMEOUT = 30.0
# The seconds for which a key is skipped after each failure that is specific to that key.
COOLDOWNS = {"model_key_refused": 300.0, "model_quota_spent": 300.0, "model_rate_limited": 5.0}


class KeyUnavailable(Exception):
    """A key function returned no usable key. The message holds no secret."""


@dataclass(frozen=True)
class WeightedKeys:
    entries: tuple[tuple[KeySource, float], ...] = field(repr=False)


def parse_keys(given: ApiKey | WeightedKeys, owner: str) -> WeightedKeys:
    """Validates `api_key=`. Its `DefinitionError` quotes no value, since any of them may be a key."""
    if isinstance(given, WeightedKeys):
        return given
    if isinstance(given, Mapping):
        entries = tuple(given.items())
    elif isinstance(given, list | tuple):
        entries = tuple((source, 1) for source in given)
    else:
        entries = ((given, 1),)
    if not entries:
        raise DefinitionError(f"{owner} holds no key.")
    for source, weight in entries:
        if not (isinstance(source, str) or callable(source)):
            raise DefinitionError(
                f"{owner} must be a string, a function, a list of those, or a dict from those to weights."
            )
        if callable(source) and needs_arguments(source):
            raise DefinitionError(f"{owner} holds a function that needs an argument. It is called with none.")
        if isinstance(source, str) and not (is_valid_key(source) or (source is given and not source.strip())):
            raise DefinitionError(f"{owner} holds a key that is empty or not printable ASCII.")
        if isinstance(weight, bool) or not isinstance(weight, int | float) or not 0 < weight < math.inf:
            raise DefinitionError(f"{owner} holds a weight that is not a number above 0.")
    return WeightedKeys(entries)  # pyright: ignore[reportArgumentType]


def is_valid_key(key: str) -> bool:
    key = key.strip()
    return bool(key) and key.isascii() and key.isprintable()


class Key:
    """One API key or key function, and its cooldown after a failure."""

    def __init__(self, number: int, source: KeySource, weight: float) -> None:
        self.number = number
        self.weight = weight
        self.is_exhausted = False
        """Whether its last failure was more than a throttle, such as a refusal or a spent quota."""
        self.cooldown_ends = 0.0
        self._source = source
        self._fetched: str | None = None
        self._fetching = asyncio.Lock()  # so that a burst of calls asks the secret manager once

    async def value(self, deadline: float, *, rejected: str | None = None) -> str:
        """Returns the key, or raises `KeyUnavailable`.

        A key function is called on first use, and again if its last result is the `rejected` key.
        """
        if isinstance(self._source, str):
            return self._source.strip()
        if self._fetched == rejected:
            self._fetched = None
        deadline = min(deadline, asyncio.get_running_loop().time() + FETCH_TIMEOUT)
        try:
            async with asyncio.timeout_at(deadline), self._fetching:
                if self._fetched is None:
                    self._fetched = await _fetch(self._source)
                return self._fetched
        except TimeoutError:
            raise KeyUnavailable("it did not return in time") from None

    def start_cooldown(self, error: ModelError) -> None:
        seconds = COOLDOWNS.get(error.code, COOLDOWNS["model_rate_limited"])
        self.is_exhausted = not error.retryable
        self.cooldown_ends = monotonic() + max(seconds, error.retry_after or 0)


async def _fetch(function: Callable[[], Any]) -> str:
    try:
        key = await call_user_function(function)
    except (Exception, SystemExit) as error:  # its text may hold the secret
        raise KeyUnavailable(f"it raised {type(error).__name__}") from None
    if not isinstance(key, str):
        raise KeyUnavailable(f"it returned {type(key).__name__}, not str")
    if not is_valid_key(key):
        raise KeyUnavailable("its key is empty or not printable ASCII")
    register_key(key)
    return key.strip()


class KeyRing:
    """Chooses among a model's keys. Each process tracks their cooldowns separately."""

    def __init__(self, keys: WeightedKeys) -> None:
        self._keys = [Key(number, *entry) for number, entry in enumerate(keys.entries)]

    def __len__(self) -> int:
        return len(self._keys)

    def candidates(self, preferred: int | None) -> Iterator[Key]:
        """Yields at least one key to try: number `preferred`, then the rest in weighted random order."""
        cooling = []
        for key in sorted(self._keys, key=lambda k: (k.number != preferred, random.expovariate(k.weight))):
            if key.cooldown_ends <= monotonic():
                yield key
            else:
                cooling.append(key)
        # A call must not fail permanently while a key is only throttled, nor fail without trying any key.
        best = min(cooling, key=lambda key: (key.is_exhausted, key.cooldown_ends), default=None)
        if best and (not best.is_exhausted or len(cooling) == len(self._keys)):
            yield best
