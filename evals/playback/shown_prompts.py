"""Extracts what a replay's model was shown: its prompts, and the earlier lines that it no longer saw."""

import functools
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from ...runtime.agent import Agent, tool_specs
from ...runtime.journal.conversation import Conversation, Entry, messages_of
from ...runtime.large_results import READ_RESULT
from ...runtime.redaction.redaction import Redaction
from ...runtime.schema import events as ev
from ...runtime.schema.events import AnyEvent
from ...runtime.schema.messages import Request, UserMessage
from ...runtime.schema.runs import TaskSpec
from ...runtime.tool_search import searches
from ...tools.identity import Identity
from ..cases.case import OfferedTool, Prompt
from .harness import CaseRun

# Matches Triga's own part of a role's instructions, in every release whose cases are still replayed.
_BUILT_IN_TEXT = re.compile(
    r"\AYou are the Planner\..*?\n(The agents|Your tools):|\AYou are the Inspector\..*?(\n\n|\Z)"
    r"| \(tools: [^\n]*\)$|^    (tool \w|It has no tools)[^\n]*|^Today is \w+, [\d-]+ \(UTC\)\.$",
    re.DOTALL | re.MULTILINE,
)
_SENTENCE_END = re.compile(r"(?<=[.!?])\s+|(?<=[\u3002\uff01\uff1f])|\n")


@dataclass(frozen=True)
class ShownContext:
    text: str
    """All the messages of one turn."""
    unseen: list[str]
    """The lines of the goal, the history and the task's earlier messages that are missing from `text`."""


def app_instructions(instructions: str) -> str:
    """Returns the instructions without Triga's own, so that neither an upgrade nor the date fails a case."""
    return re.sub(r"\n{3,}", "\n\n", _BUILT_IN_TEXT.sub("", instructions)).strip()


def sentences_in(text: str) -> list[str]:
    return [" ".join(part.split()) for part in _SENTENCE_END.split(text) if part.strip()]


class PromptReader:
    """Reads each agent's redacted prompt from the first requests of a run."""

    def __init__(self, redaction: Redaction, agents: Mapping[str, Agent]) -> None:
        self._agents = agents
        self._masked = redaction.towards_model
        self._redacted = functools.cache(redaction.text)

    def prompts_in(self, case_run: CaseRun) -> dict[str, Prompt]:
        firsts = (turns[1] for turns in case_run.player.requests.values() if 1 in turns)
        # A function's text differs by task, so the task that is read must not depend on timing.
        written = {id for id, task in case_run.player.case.tasks.items() if task.instructions}
        firsts = sorted(firsts, key=lambda request: request.task if request.task in written else "")
        by_name = {r.agent if r.role == "execute" else f"{r.agent} ({r.role})": r for r in firsts}
        caller = Identity(user=case_run.player.case.user, scopes=tuple(case_run.player.case.scopes))
        return {name: self._prompt(request, caller) for name, request in by_name.items()}

    def _prompt(self, request: Request, caller: Identity) -> Prompt:
        # A case lists every tool that a searching agent can find, so that the loss of one is noticed.
        agent = self._agents.get(request.agent) if request.tools else None
        specs = tool_specs(agent, caller) if agent and searches(agent, caller) else request.tools
        tools = {
            tool.name: OfferedTool(description=self._redacted(tool.description), parameters=tool.parameters)
            for tool in specs
            if tool.name != READ_RESULT.name
        }
        instructions = self._redacted(app_instructions(request.instructions))
        schema = request.output_schema
        return Prompt(instructions=instructions, tools=tools, reply_schema=schema, masked=self._masked)


def shown_contexts_in(case_run: CaseRun) -> dict[str, dict[int, ShownContext]]:
    """Returns the context that the model was shown, by task and turn."""
    events: defaultdict[str | None, list[AnyEvent]] = defaultdict(list)
    for event in case_run.journal:
        events[event.data["id"] if isinstance(event, ev.TaskCreated) else event.task].append(event)
    requests = case_run.player.requests
    return {task: dict(_contexts(case_run, events, task, requests[task])) for task in requests}


def _contexts(
    case_run: CaseRun, by_task: Mapping[str | None, list[AnyEvent]], task: str, requests: dict[int, Request]
) -> Iterator[tuple[int, ShownContext]]:
    """Derives what a task should see from the case and the journal, independently of the code under test."""
    events = by_task[task]
    while earlier := events[0].data.get("continues"):
        events = by_task[earlier] + events
    spec, player = TaskSpec.model_validate(events[0].data), case_run.player
    goal = by_task[spec.scope][0].data.get("instruction", "") if spec.scope else player.case.goal
    expected = [] if spec.parent and not spec.entry else [goal]
    if not spec.scope and (spec.role != "execute" or not spec.instruction):
        expected.append(player.history.summary or "")
        expected += [text for _, entry in player.history.entries for text in _texts(entry)]
    conversation = Conversation(events)
    # After a handoff, the turns of the earlier agents come before the task's first.
    turn = (
        1 + len(conversation.turns) - sum(not isinstance(each, UserMessage) for each in conversation.entries)
    )
    for entry in [*conversation.entries, None]:
        if not isinstance(entry, UserMessage):
            if request := requests.get(turn):
                yield turn, _context(case_run, expected, request)
            turn += 1
        expected += _texts(entry) if entry else []


def _context(case_run: CaseRun, expected: list[str], request: Request) -> ShownContext:
    shown = {message.text for message in request.messages}
    text = "\n".join(message.text for message in request.messages)
    lines = (line.strip() for each in expected if each not in shown for line in each.splitlines())
    unseen = [line for line in dict.fromkeys(lines) if line not in text]
    return ShownContext(*case_run.with_case_ids([text, unseen]))


def _texts(entry: Entry) -> list[str]:
    return [message.text for message in messages_of(entry)]
