"""The loop's state machine. It has no I/O: the same conversation always gives the same next step.

AskModel ──calls──▶ CallTools ──▶ AskModel        Any step but Judge gives way to Fail
    └─────text────▶ Judge ──unfit──▶ AskModel     once a limit is reached.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from ..agent import Agent, only_reads
from ..journal.conversation import Conversation, Turn
from ..large_results import READ_RESULT
from ..limits import Limits
from ..schema.messages import Reply, ToolCall
from ..schema.runs import Failure


@dataclass(frozen=True)
class AskModel:
    seconds_left: float


@dataclass(frozen=True)
class CallTools:
    calls: Sequence[ToolCall]
    seconds_left: float


@dataclass(frozen=True)
class Judge:
    reply: Reply


@dataclass(frozen=True)
class Fail:
    error: Failure


Step = AskModel | CallTools | Judge | Fail


def next_step(conversation: Conversation, agent: Agent, limits: Limits) -> Step:
    last = conversation.entries[-1]
    if isinstance(last, Turn) and not last.reply.calls:
        return Judge(last.reply)
    seconds_left = limits.timeout - _seconds_spent(conversation, agent)
    if seconds_left < 0.001:  # the journal counts in milliseconds
        return Fail(timed_out(limits))
    # Calls of the last turn are not made either: no model would ever read their results.
    if len(conversation.turns) >= limits.turns:
        return _over("turn_limit", f"gave no usable answer in {limits.turns} turns", "turns", conversation)
    if len(conversation.calls) > limits.tool_calls:
        return _over("tool_call_limit", f"asked for over {limits.tool_calls} tool calls", "tool_calls")
    if isinstance(last, Turn) and (calls := last.unanswered):
        return CallTools(next(_batches(calls, agent)), seconds_left)
    return AskModel(seconds_left)


def broken_premise(turn: Turn, agent: Agent, is_upset: Callable[[ToolCall], bool]) -> str | None:
    """Returns why the turn's remaining writes are not to be made, if an earlier one did not go as asked.

    `is_upset` tells whether that happened within the sub-agent that a call went to.
    """
    for call in turn.reply.calls:
        callee, result = agent.tools.get(call.name), turn.results.get(call.id)
        if result is None:
            break
        if call.name == READ_RESULT.name or (callee and only_reads(callee)):
            continue
        if result.failed or call.id in turn.edited:
            what = "did not succeed" if result.failed else "was changed by a person"
            return f"your earlier call of {call.name:.80} in the same turn {what}"
        if isinstance(callee, Agent) and is_upset(call):
            return f"not all went as asked for {call.name}, which you called earlier in the same turn"
    return None


def timed_out(limits: Limits) -> Failure:
    message = f"The task used up its {limits.timeout:g} s. Raise its timeout, or give it less to do."
    return Failure(code="task_timeout", message=message)


def _over(code: str, what: str, limit: str, conversation: Conversation | None = None) -> Fail:
    message = f"The model {what}. Raise Limits({limit}=...), or give it less to do."
    if conversation and not isinstance(last := conversation.entries[-1], Turn):
        message += f" It was last told: {last.text:.500}"
    return Fail(Failure(code=code, message=message))


def _batches(calls: Sequence[ToolCall], agent: Agent) -> Iterator[list[ToolCall]]:
    """Neighbouring reads run together. Anything else runs alone, in the model's order."""
    reads: list[ToolCall] = []
    for call in calls:
        callee = agent.tools.get(call.name)
        if callee is None or only_reads(callee):
            reads.append(call)
            continue
        if reads:
            yield reads
        yield [call]
        reads = []
    if reads:
        yield reads


def _seconds_spent(conversation: Conversation, agent: Agent) -> float:
    """Execution only: a batch costs what its slowest call ran for, however long it queued."""
    return conversation.model_seconds + sum(
        max(turn.finished.get(call.id, {}).get("ms", 0) / 1000 for call in batch)
        for turn in conversation.turns
        for batch in _batches(turn.reply.calls, agent)
    )
