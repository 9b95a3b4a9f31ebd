"""What MCP servers and OpenAPI documents share: they list tools that are called elsewhere."""

import abc
import functools
import hashlib
import itertools
import json
import logging
import re
from collections.abc import Container, Coroutine, Mapping, Sequence
from fnmatch import fnmatchcase
from typing import Any, TypeVar
from urllib.parse import SplitResult, urlsplit

from ...errors import DefinitionError, ToolError, TrigaError
from ...utils.threads import LoopThread, in_thread
from ..checks import check_name, check_tool_name
from ..context import Context
from ..definition import Tool, check_reconcile, checked_options
from ..files import File
from ..json_schema.normalize import Unusable
from ..rate import Rate
from .credentials import Credentials, Values
from .listings import Listing, Offer, carried, fresh_or_last
from .schema_signature import SchemaSignature, check_schema

log = logging.getLogger(__name__)

T = TypeVar("T")

MAX_RESPONSE = 16 * 1024 * 1024
MAX_ERROR = 2000
CONNECT_TIMEOUT = 30.0
UNPROXIED: dict[str, None] = dict.fromkeys(("all://localhost", "all://127.0.0.1", "all://[::1]"))
"""An HTTP client's `mounts`. No proxy can reach this machine's own servers, or should see their keys."""
_MAX_DESCRIPTION = 4000
_MOST_NAMED = 10
_DEFAULTS = {"untrusted": True, "timeout": 60}


class Unanswered(TrigaError, ConnectionAbortedError):
    """The call may have reached its server. As a broken connection, it leaves a write's outcome unknown."""


class RemoteTools(abc.ABC):
    def __init__(
        self,
        name: str,
        include: Sequence[str] | None,
        exclude: Sequence[str],
        prefix: str,
        options: Mapping[str, Mapping[str, Any]] | None,
        **credentials: Values | None,
    ) -> None:
        check_name(f"an {type(self).__name__}", name)
        self.name = name
        for option, patterns in {"include": include or (), "exclude": exclude}.items():
            if not is_strings(patterns):
                raise DefinitionError(f'{self}: {option} must be a list of patterns, such as ["get_*"].')
        options = {} if options is None else options
        if not isinstance(options, Mapping) or not all(isinstance(o, Mapping) for o in options.values()):
            raise DefinitionError(f'{self}: give options by pattern, such as {{"*": {{"timeout": 10}}}}.')
        self._include = None if include is None else list(include)
        self._exclude = list(exclude)
        self._prefix = prefix
        self._options = {str(pattern): dict(given) for pattern, given in options.items()}
        self._credentials = Credentials(str(self), **credentials)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.name!r})"

    @property
    def skipped(self) -> dict[str, str]:
        """What passed the filter but cannot be a tool, with the reason."""
        return {offer.name: offer.fault for offer in self.listing.offers if offer.fault}

    @functools.cached_property
    def key(self) -> str:
        facts = [str(self), self._include, self._exclude, self._identity()]
        return hashlib.sha256(json.dumps(facts, default=str).encode()).hexdigest()[:32]

    @functools.cached_property
    def listing(self) -> Listing:
        if listing := carried.get().get(self.key):
            return listing
        listing = fresh_or_last(self.key, self._list) if self._can_be_down() else self._list()
        if faults := [f"{offer.name}: {offer.fault}" for offer in listing.offers if offer.fault]:
            named = "; ".join(faults[:_MOST_NAMED])
            log.warning("%s: %d skipped, as `triga check` shows. %s.", self, len(faults), named)
        return listing

    def as_tools(self) -> list[Tool]:
        offers = [offer for offer in self.listing.offers if not offer.fault]
        if not offers:
            reasons = "".join(f" {name}: {fault}." for name, fault in list(self.skipped.items())[:5])
            raise DefinitionError(f"{self} gives no tool.{reasons or ' Check it, and its filter.'}")
        self._check_patterns("options", list(self._options), self.listing.offers)
        return list(map(self._tool, offers))

    @abc.abstractmethod
    def _identity(self) -> Any:
        """All else that its listing depends on."""

    @abc.abstractmethod
    def _offers(self) -> list[Offer]:
        """Raises `Unavailable` if its server is down."""

    @abc.abstractmethod
    async def _call(self, offer: Offer, arguments: dict[str, Any], context: Context) -> Any:
        """Raises `ToolError` if it knows what became of the call, and `Unanswered` if not."""

    def _can_be_down(self) -> bool:
        return True

    def _vet(self, offer: Offer, arguments: dict[str, Any]) -> None:
        """Raises `ToolError` for valid arguments that cannot be sent."""
        return

    def _list(self) -> Listing:
        offers = sorted(self._offers(), key=lambda offer: (offer.name, offer.labels))
        _name_apart(offers)
        self._check_patterns("include", self._include or [], offers)
        self._check_patterns("exclude", self._exclude, offers)
        chosen = [
            offer
            for offer in offers
            if (self._include is None or _is_picked(offer, self._include))
            and not _is_picked(offer, self._exclude)
        ]
        for offer in chosen:
            offer.description = self._credentials.hide(offer.description)[:_MAX_DESCRIPTION]
            try:
                if not offer.fault:
                    check_schema(offer.original or offer.shown)
            except Unusable as fault:
                offer.fault = str(fault)
            except (AttributeError, RecursionError, TypeError, ValueError):
                offer.fault = "its schema is malformed"
        return Listing(offers=chosen)

    def _check_patterns(self, option: str, patterns: Sequence[str], offers: list[Offer]) -> None:
        """A misspelt pattern would exclude or guard nothing, in silence."""
        for pattern in patterns:
            if not any(_is_picked(offer, [pattern]) for offer in offers):
                names = ", ".join(offer.name for offer in offers)
                raise DefinitionError(
                    f"{self}: {pattern!r} in {option} matches no tool. It has: {names:.600}."
                )

    def _tool(self, offer: Offer) -> Tool:
        given, place = _DEFAULTS | {"effect": offer.effect}, f"{offer.name} of {self}"
        for pattern in sorted(self._options, key=lambda pattern: (pattern != "*", pattern == offer.name)):
            if _is_picked(offer, [pattern]):
                given |= self._options[pattern]
        options = checked_options(given, place)
        name = options.name or f"{self._prefix}{offer.name}"
        if name == "read_result" and not options.name:  # every agent has a tool of that name
            name = f"{self.name}_{name}"
        check_tool_name(place, name)
        signature = SchemaSignature(offer, functools.partial(self._vet, offer))
        check_reconcile(f"Tool {name!r} ({self})", options, signature.names)
        call = functools.partial(self._call_discreetly, offer)
        return Tool(name, call, options, signature, Rate.of(options.rate, place), self)

    async def _call_discreetly(self, offer: Offer, arguments: dict[str, Any], context: Context) -> Any:
        try:
            return self._credentials.hide(await self._call(offer, arguments, context))
        except (ToolError, Unanswered) as error:
            said = self._credentials.hide(error.message)
            # What a failed tool says is its result, whose end often matters most. The store keeps both ends.
            verdict = type(error)(said if isinstance(error, Reported) else said[:MAX_ERROR], code=error.code)
        # Raised out here, it has no error behind it: those quote the request, and have been judged already.
        raise verdict

    async def _save(self, context: Context, name: str, content: bytes) -> File:
        try:
            return await in_thread(context.files.save, *self._credentials.hide([name, content]))
        except (OSError, TrigaError):
            message = f"The call was made, but the file that {self} gave could not be stored."
            raise ToolError(message, code="result_not_stored") from None

    def _web_address(self, option: str, url: Any) -> SplitResult:
        try:
            parts = urlsplit(url)
            is_sound = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
        except (AttributeError, TypeError, ValueError):
            parts, is_sound = None, False
        if not parts or not is_sound or not re.fullmatch(r"[!-~]+", url):
            raise DefinitionError(f"{self}: {option} must be an http:// or https:// URL.")
        if "@" in parts.netloc:
            raise DefinitionError(f"{self}: {option} holds a user or a password. Pass those in headers.")
        return parts


def never_sent(source: object, reason: str) -> ToolError:
    return ToolError(f"Nothing was sent to {source}: {reason}.", code="unreachable")


def unanswered(source: object, reason: str) -> Unanswered:
    return Unanswered(f"no answer from {source}, which may have acted on the call: {reason}.")


def too_large(source: object, limit: int = MAX_RESPONSE) -> ToolError:
    message = f"The call was made, but the answer of {source} is over {limit >> 20} MiB."
    return ToolError(message, code="result_too_large")


class Reported(ToolError):
    """An MCP server's word that a call failed. It is the same for a refusal and a bug after the effect."""


def leaves_doubt(status: int) -> bool:
    """Whether a server may have acted on a request that failed with this HTTP status.

    Some servers answer 408 or 499 when they give up on a request that they have begun to work on.
    """
    return status >= 500 or status in (408, 499)


def is_strings(value: Any) -> bool:
    return isinstance(value, list | tuple) and all(isinstance(each, str) for each in value)


def wait_for(work: Coroutine[Any, Any, T]) -> T:
    """An app may be defined where an event loop is already running."""
    thread = LoopThread("listing tools")
    try:
        return thread.call(work)
    finally:
        thread.close()


def _is_picked(offer: Offer, patterns: Sequence[str]) -> bool:
    return any(fnmatchcase(label, each) for label in (offer.name, *offer.labels) for each in patterns)


def _name_apart(offers: list[Offer]) -> None:
    taken: set[str] = set()
    for offer in offers:
        offer.labels.append(offer.name)
        stem = re.sub(r"[^A-Za-z0-9_.-]+", "_", offer.name)[:100]
        offer.name = free_name(stem if re.match("[A-Za-z_]", stem) else f"_{stem}", taken)
        taken.add(offer.name)


def parameter_stem(name: str) -> str:
    """Anthropic refuses a whole request for one name with other characters, or of over 64."""
    stem = name.replace("<", "_lt").replace(">", "_gt").removesuffix("[]").removesuffix("]")
    return re.sub(r"[^A-Za-z0-9_.-]+", "_", stem)[:50] or "value"


def free_name(stem: str, taken: Container[str]) -> str:
    numbered = (f"{stem}_{number}" for number in itertools.count(2))
    return next(name for name in itertools.chain([stem], numbered) if name not in taken)
