"""What `model=` stands for: models, then rules, then a person, each tried when those before it fail."""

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
"""Returns a reply, or None to pass."""
Models = str | ModelSource | Sequence[str | ModelSource | Rule]


@dataclass(frozen=True)
class Chain:
    models: tuple[ModelSource, ...]
    rules: tuple[Rule, ...] = ()
    ends_with_person: bool = False

    @property
    def name(self) -> str:
        names = [model.name for model in self.models] + [name_of(rule) for rule in self.rules]
        return ", then ".join(names + [PERSON] * self.ends_with_person)

    @property
    def has_fallback(self) -> bool:
        return len(self.models) + len(self.rules) + self.ends_with_person > 1


def name_of(rule: Rule) -> str:
    return f"rule:{getattr(rule, '__name__', type(rule).__name__)}"


def as_chain(given: Models | None) -> Chain | None:
    if given is None:
        return None
    links = [_link(link) for link in (given if isinstance(given, list | tuple) else [given])]
    ranks = [2 if link == PERSON else 0 if hasattr(link, "connect") else 1 for link in links]
    if ranks[:1] != [0] or ranks != sorted(ranks) or ranks.count(2) > 1:
        raise DefinitionError(
            f"model must be 'provider:name', a Model, or a list of one or more of those, then any rules, "
            f"then perhaps {PERSON!r}; not {given!r:.120}."
        )
    models, rules = ranks.count(0), ranks.count(1)
    return Chain(tuple(links[:models]), tuple(links[models : models + rules]), 2 in ranks)


def _link(link: Any) -> Any:
    if isinstance(link, str):
        return link if link == PERSON else Model(link)
    if isinstance(link, type) or not (hasattr(link, "connect") or callable(link)):
        raise DefinitionError(f"model must be 'provider:name' or a Model, not {link!r:.80}.")
    if not hasattr(link, "connect") and not takes_one_argument(link):
        raise DefinitionError(f"The {name_of(link)} must take one argument, the Prompt.")
    return link
