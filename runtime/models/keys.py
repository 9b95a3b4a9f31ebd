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
from ...utils.threads import consult
from ..redaction.provider_keys import hold

KeySource = str | Callable[[], str | Awaitable[str]]
ApiKey = KeySource | Sequence[KeySource] | Mapping[Any, float]

FETCH_TIMEOUT = 30.0
# Seconds for which a key is passed over after each failure that another key might not have.
RESTS = {"model_key_refused": 300.0, "model_quota_spent": 300.0, "model_rate_limited": 5.0}


class KeyUnavailable(Exception):
    """A key's function gave no key. The text is safe to show."""


@dataclass(frozen=True)
class WeightedKeys:
    entries: tuple[tuple[KeySource, float], ...] = field(repr=False)


def weigh(given: ApiKey | WeightedKeys, owner: str) -> WeightedKeys:
    """Raises `DefinitionError`, which quotes nothing: a key may be in any wrong place."""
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
        if isinstance(source, str) and not (is_sendable(source) or (source is given and not source.strip())):
            raise DefinitionError(f"{owner} holds a key that is empty or not printable ASCII.")
        if isinstance(weight, bool) or not isinstance(weight, int | float) or not 0 < weight < math.inf:
            raise DefinitionError(f"{owner} holds a weight that is not a number above 0.")
    return WeightedKeys(entries)  # pyright: ignore[reportArgumentType]


def is_sendable(key: str) -> bool:
    key = key.strip()
    return bool(key) and key.isascii() and key.isprintable()


class Key:
    def __init__(self, number: int, source: KeySource, weight: float) -> None:
        self.number = number
        self.weight = weight
        self.spent = False
        """It rests for more than a throttle."""
        self.rests_until = 0.0
        self._source = source
        self._fetched: str | None = None
        self._fetching = asyncio.Lock()  # a burst of calls asks the secret manager once

    async def value(self, deadline: float, *, instead_of: str | None = None) -> str:
        """A function is asked only at first, and when its last key is `instead_of`.

        Raises `KeyUnavailable`.
        """
        if isinstance(self._source, str):
            return self._source.strip()
        if self._fetched == instead_of:
            self._fetched = None
        deadline = min(deadline, asyncio.get_running_loop().time() + FETCH_TIMEOUT)
        try:
            async with asyncio.timeout_at(deadline), self._fetching:
                if self._fetched is None:
                    self._fetched = await _fetch(self._source)
                return self._fetched
        except TimeoutError:
            raise KeyUnavailable("it did not return in time") from None

    def rest_after(self, error: ModelError) -> None:
        rest = RESTS.get(error.code, RESTS["model_rate_limited"])
        self.spent = not error.retryable
        self.rests_until = monotonic() + max(rest, error.retry_after or 0)


async def _fetch(function: Callable[[], Any]) -> str:
    try:
        key = await consult(function)
    except (Exception, SystemExit) as error:  # its text may hold the secret
        raise KeyUnavailable(f"it raised {type(error).__name__}") from None
    if not isinstance(key, str):
        raise KeyUnavailable(f"it returned {type(key).__name__}, not str")
    if not is_sendable(key):
        raise KeyUnavailable("its key is empty or not printable ASCII")
    hold(key)
    return key.strip()


class KeyRing:
    """What one process knows of a model's keys."""

    def __init__(self, keys: WeightedKeys) -> None:
        self._keys = [Key(number, *entry) for number, entry in enumerate(keys.entries)]

    def __len__(self) -> int:
        return len(self._keys)

    def in_turn(self, preferred: int | None) -> Iterator[Key]:
        """The keys to try, at least one: the one numbered `preferred`, then the rest as drawn by weight."""
        resting = []
        for key in sorted(self._keys, key=lambda k: (k.number != preferred, random.expovariate(k.weight))):
            if key.rests_until <= monotonic():
                yield key
            else:
                resting.append(key)
        # A call must not fail for good while a key is only throttled, nor without asking the server.
        hope = min(resting, key=lambda key: (key.spent, key.rests_until), default=None)
        if hope and (not hope.spent or len(resting) == len(self._keys)):
            yield hope
