"""Runs a step of a short plan, and ends it as soon as another turn of its model would gain nothing."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import astuple, replace
from typing import Any

from ..runtime.agent import only_reads, tool_specs
from ..runtime.context.task_config import TaskConfig
from ..runtime.journal.conversation import Conversation, Turn
from ..runtime.schema.commands import TaskResult
from ..runtime.schema.messages import ToolCall, ToolResult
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
        task = (await context.run_state()).tasks[spec.id]
        is_guess = tool and not (task.calls or config.prompt.files.shown)
        return TaskResult(
            output=findings_of(task) or ("" if is_guess else reply) or f"{tool} gave no result."
        )

    prompt = replace(config.prompt, judge=pass_on_findings)
    if tool:
        tasks = planned_tasks(await context.run_state()).values()
        is_last = not any(spec.id in task.needs for task in tasks)
        prompt = replace(prompt, is_done=_Ending(config, tool, is_last, is_replan=spec.round > 1).is_reached)
    return replace(config, prompt=prompt)


class _Ending:
    """Decides from the conversation alone, so that a resumed step ends where an undisturbed one would.

    A step that ends too soon costs a replan, whose steps are given more room.
    """

    def __init__(self, config: TaskConfig, tool: str, is_last: bool, *, is_replan: bool) -> None:
        self._tools, self._tool, self._is_last, self._is_replan = config.agent.tools, tool, is_last, is_replan
        prompt, specs = config.prompt, tool_specs(config.agent, config.rules.caller)
        self._opening = f"{prompt.instructions} {prompt.opening} {to_text(list(map(astuple, specs)))}"
        self._has_files = bool(prompt.files.shown)

    def is_reached(self, conversation: Conversation) -> bool:
        turn, turns = conversation.entries[-1], conversation.turns
        if not (isinstance(turn, Turn) and turn.reply.calls):
            return False
        calls, earlier = turn.reply.calls, _results_of(turns[:-1])
        if not turn.unanswered:  # the Inspector reads the results next, as the model's next turn would
            is_sure = all(self._is_as_planned(result, earlier) for result in turn.results.values())
            return is_sure and self._is_last and not self._is_replan
        if all(self._is_repeat(call, earlier) or self._is_astray(call, earlier) for call in calls):
            return True
        # A replan may make up one call, since a good search need not share a word with the goal.
        return self._is_made_up(turns) and (
            not self._is_replan or any(self._is_made_up(turns[:end]) for end in range(1, len(turns)))
        )

    def _is_as_planned(self, result: ToolResult, earlier: Sequence[ToolResult]) -> bool:
        """Returns whether the step's tool has read something, with no term that the model had to guess."""
        call, shown = result.call, self._shown(earlier)
        is_copied = all(term in shown for term in _found_in(call.arguments, _TERM))
        return call.name == self._tool and self._is_plain_read(call) and is_copied and not result.failed

    def _is_repeat(self, call: ToolCall, earlier: Sequence[ToolResult]) -> bool:
        """Returns whether the call is a read that has succeeded before, with only reads since."""
        for result in reversed(earlier):
            if not self._is_plain_read(result.call):
                return False
            if (result.call.name, result.call.arguments) == (call.name, call.arguments) and not result.failed:
                return True
        return False

    def _is_astray(self, call: ToolCall, earlier: Sequence[ToolResult]) -> bool:
        """Returns whether a step that has done its part goes on to read with another tool."""
        has_result = any(result.call.name == self._tool and not result.failed for result in earlier)
        return has_result and call.name != self._tool and self._is_plain_read(call) and not self._is_replan

    def _is_made_up(self, turns: Sequence[Turn]) -> bool:
        """Returns whether the last turn's calls share no word with what the model had been shown."""
        earlier = _results_of(turns[:-1])
        if self._has_files or any(result.files for result in earlier):  # an image's words are unknown here
            return False
        shown, arguments = (
            self._shown(earlier),
            [list(_found_in(c.arguments, _WORD)) for c in turns[-1].reply.calls],
        )
        return bool(arguments) and all(
            words and not any(word in shown for word in words) for words in arguments
        )

    def _is_plain_read(self, call: ToolCall) -> bool:
        callee = self._tools.get(call.name)
        return isinstance(callee, Tool) and only_reads(callee) and not callee.options.polls

    def _shown(self, results: Sequence[ToolResult]) -> str:
        return " ".join([self._opening, *(result.text for result in results)]).casefold()


def _results_of(turns: Sequence[Turn]) -> list[ToolResult]:
    return [result for turn in turns for result in turn.results.values()]


def _found_in(arguments: Any, pattern: re.Pattern[str]) -> Iterator[str]:
    if isinstance(arguments, dict | list):
        for each in arguments.values() if isinstance(arguments, dict) else arguments:
            yield from _found_in(each, pattern)
    elif not isinstance(arguments, bool | None):
        yield from pattern.findall(str(arguments).casefold())
