"""Runs a step of a short plan, and ends it as soon as another turn of its model would gain nothing."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import astuple, dataclass, replace
from itertools import takewhile
from typing import Any

from ..runtime.agent import only_reads, polls, tool_specs
from ..runtime.context.task_config import TaskConfig
from ..runtime.journal.conversation import Conversation, Turn, messages_of
from ..runtime.schema.commands import TaskResult
from ..runtime.schema.messages import Reply, ToolCall, ToolResult
from ..runtime.schema.questions import ask_user
from ..tools.definition import Tool
from ..tools.results import to_text
from .short_plans import findings_of, tool_of
from .task_context import TaskContext, planned_tasks

_WORD = re.compile(r"[^\W_]+")
_TERM = re.compile(r"\w+(?:[^\w\s]\w+)*")
"""A word with all that is joined to it, such as a file's name or a number with decimals."""


async def as_step(context: TaskContext, config: TaskConfig) -> TaskConfig:
    """Returns the config of a step whose result is what its calls return."""
    spec, tool = context.claim.spec, tool_of(context.claim.spec)

    async def pass_on_findings(reply: str) -> TaskResult:
        findings = findings_of((await context.run_state()).tasks[spec.id])
        is_guess = tool and not config.prompt.files.shown
        return TaskResult(output=findings or ("" if is_guess else reply) or f"{tool} gave no result.")

    prompt = replace(config.prompt, judge=pass_on_findings)
    if tool:
        is_first_try = spec.round == 1 and context.limits().replans > 0
        ends_at_result = is_first_try and await _is_last(context)
        prompt = replace(prompt, is_done=_Ending(config, tool, is_first_try, ends_at_result).is_reached)
    return replace(config, prompt=prompt)


async def _is_last(context: TaskContext) -> bool:
    tasks = planned_tasks(await context.run_state()).values()
    return not any(context.claim.spec.id in task.needs for task in tasks)


@dataclass(frozen=True)
class _Ending:
    """Decides from the conversation alone, so that a resumed step ends where an undisturbed one would.

    It only ever leaves out a read. A step that ends too soon costs a replan, whose steps have more room.
    """

    config: TaskConfig
    tool: str
    is_first_try: bool
    ends_at_result: bool

    def is_reached(self, conversation: Conversation) -> bool:
        turn = conversation.entries[-1]
        if not (isinstance(turn, Turn) and turn.reply.calls and all(map(self._only_reads, turn.reply.calls))):
            return False
        if not turn.unanswered:  # the Inspector reads the results next, as the model's next turn would
            return self.ends_at_result and self._went_as_planned(conversation, turn)
        earlier = conversation.turns[:-1]
        if all(self._is_repeat(call, _results_of(earlier)) for call in turn.reply.calls):
            return True
        if not self.is_first_try:  # one made-up call is let through, since a search may be in other words
            return self._is_made_up(conversation, turn) and any(
                self._is_made_up(conversation, t) for t in earlier
            )
        is_astray = all(call.name != self.tool for call in turn.reply.calls)
        has_done_its_part = is_astray and any(self._went_as_planned(conversation, t) for t in earlier)
        return has_done_its_part or self._is_made_up(conversation, turn)

    def _went_as_planned(self, conversation: Conversation, turn: Turn) -> bool:
        """Returns whether the turn used the step's tool, and had to guess no term of the arguments."""
        if not turn.results or any(
            each.call.name != self.tool or each.failed for each in turn.results.values()
        ):
            return False
        shown = self._shown_before(conversation, turn)
        return all(term in shown for call in turn.reply.calls for term in _found_in(call.arguments, _TERM))

    def _is_repeat(self, call: ToolCall, earlier: Sequence[ToolResult]) -> bool:
        """Returns whether the call has succeeded before, with only reads since."""
        for result in reversed(earlier):
            if not self._only_reads(result.call):
                return False
            if (result.call.name, result.call.arguments) == (call.name, call.arguments) and not result.failed:
                return True
        return False

    def _is_made_up(self, conversation: Conversation, turn: Turn) -> bool:
        """Returns whether the turn's calls share no word with what the model had been shown.

        That cannot be told after an image, or in a script that may have no spaces between its words.
        """
        if self.config.prompt.files.shown or any(each.files for each in _results_of(conversation.turns)):
            return False
        shown = self._shown_before(conversation, turn)
        calls = [list(_found_in(call.arguments, _WORD)) for call in turn.reply.calls]
        is_new = all(word.isascii() and word not in shown for words in calls for word in words)
        return is_new and bool(calls) and all(calls)

    def _only_reads(self, call: ToolCall) -> bool:
        """Returns whether a call can be left out. One that polls or asks a person cannot."""
        callee = self.config.agent.tools.get(call.name)
        if not isinstance(callee, Tool) or call.name == ask_user.__name__:
            return False
        return only_reads(callee) and not polls(callee)

    def _shown_before(self, conversation: Conversation, turn: Turn) -> str:
        agent, entries = self.config.agent, takewhile(lambda entry: entry is not turn, conversation.entries)
        specs = to_text(list(map(astuple, tool_specs(agent, self.config.rules.caller))))
        texts = (m.text for entry in entries for m in messages_of(entry) if not isinstance(m, Reply))
        return " ".join([agent.instructions, conversation.instructions or "", specs, *texts]).casefold()


def _results_of(turns: Sequence[Turn]) -> list[ToolResult]:
    return [result for turn in turns for result in turn.results.values()]


def _found_in(arguments: Any, pattern: re.Pattern[str]) -> Iterator[str]:
    if isinstance(arguments, dict | list):
        for each in arguments.values() if isinstance(arguments, dict) else arguments:
            yield from _found_in(each, pattern)
    elif not isinstance(arguments, bool | None):
        yield from pattern.findall(str(arguments).casefold())
