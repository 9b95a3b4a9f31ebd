"""Parses `model=` into a fallback chain: models, then rules, then a person."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from ...errors import DefinitionError
from ...tools.checks import takes_one_argument
from ..schema.messages import ModelSource
from .model import Model
from .prompt import Prompt

PERSON = "person"

Rule = Callable[[Prompt], Any]
"""A rule returns a reply, or None to leave the request to the next fallback."""
Models = str | ModelSource | Sequence[str | ModelSource | Rule]


@dataclass(frozen=True)
class Chain:
    """The sources of a reply, in order. Each is tried when those before it have failed."""

    models: tuple[ModelSource, ...]
    rules: tuple[Rule, ...] = ()
    ends_with_person: bool = False

    @property
    def name(self) -> str:
        names = [model.name for model in self.models] + [rule_name(rule) for rule in self.rules]
        return ", then ".join([*names, PERSON] if self.ends_with_person else names)

    @property
    def has_fallback(self) -> bool:
        return len(self.models) + len(self.rules) + self.ends_with_person > 1


def rule_name(rule: Rule) -> str:
    return f"rule:{getattr(rule, '__name__', type(rule).__name__)}"


def as_chain(given: Models | None) -> Chain | None:
    if given is None:
        return None
    links = [_checked_link(link) for link in (given if isinstance(given, list | tuple) else [given])]
    models = [link for link in links if hasattr(link, "connect")]
    rules = [link for link in links if link != PERSON and not hasattr(link, "connect")]
    ends_with_person = links[-1:] == [PERSON]
    if not models or models + rules != (links[:-1] if ends_with_person else links):
        raise DefinitionError(
            f"model must be 'provider:name', a Model, or a list of one or more of those, then any rules, "
            f"then perhaps {PERSON!r}; not {given!r:.120}."
        )
    return Chain(tuple(models), tuple(rules), ends_with_person)


def _checked_link(link: Any) -> Any:
    if isinstance(link, str):
        return link if link == PERSON else Model(link)
    if isinstance(link, type) or not (hasattr(link, "connect") or callable(link)):
        raise DefinitionError(f"model must be 'provider:name' or a Model, not {link!r:.80}.")
    if not hasattr(link, "connect") and not takes_one_argument(link):
        raise DefinitionError(f"The {rule_name(link)} must take one argument, the Prompt.")
    return link
