"""Compares a replay with its case, reporting causes before their consequences. It has no I/O."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import zip_longest
from typing import Any, Literal

from ...tools.results import to_text
from ..cases.case import Approval, Call, Case, Error, Prompt, Task
from .shown_prompts import ShownContext, app_instructions, sentences_in

Kind = Literal["tool", "call", "argument", "denial", "approval", "instruction", "tokens", "ending", "answer"]
_KIND_OF_REFUSAL: dict[str, Kind] = {"bad_arguments": "argument", "unknown_tool": "tool"}
_OVER_BUDGET = "budget_exceeded"


@dataclass(frozen=True)
class Difference:
    kind: Kind
    place: str
    """The field of the case, such as `tasks.desk.turns.0.calls.1`."""
    text: str

    def __str__(self) -> str:
        return f"{self.text} [{self.kind} at {self.place}]"


@dataclass(frozen=True)
class Replayed:
    """The outcome of a replay, in the same form as a case."""

    tasks: dict[str, Task]
    prompts: dict[str, Prompt]
    shown_contexts: dict[str, dict[int, ShownContext]]
    answer: Any
    error: Error | None
    prompt_tokens: int
    gaps: dict[str, str]
    seconds: float


def differences(case: Case, now: Replayed) -> Iterator[Difference]:
    for name in sorted(case.prompts.keys() & now.prompts.keys()):
        yield from _prompt_losses(f"prompts.{name}", name, case.prompts[name], now.prompts[name])
    if now.error and not now.tasks:
        yield Difference("denial", "entry", f"The goal is refused ({now.error.code}): {now.error.message}")
    if now.error and now.error.code == _OVER_BUDGET and case.expect.error != _OVER_BUDGET:
        yield Difference("tokens", "expect", now.error.message)
    # Cancelled tasks are skipped, since how far they got before the run stopped depends on timing.
    tasks = {id: task for id, task in case.tasks.items() if _code(task.error) != "cancelled"}
    for id, task in tasks.items():
        if id in now.tasks:
            yield from _compare_turns(id, task, now.tasks[id], now.shown_contexts.get(id, {}))
    # A child workflow comes before its parent, which only passes its failure on, and an undo comes last.
    for id in sorted(tasks, key=lambda id: (id.endswith(".undo"), -id.count("."))):
        if id in now.tasks:
            yield from _compare_steps(id, tasks[id], now.tasks[id])
    yield from _compare_results(case, tasks, now)
    budget = case.expect.prompt_tokens
    if budget is not None and now.prompt_tokens > budget:
        text = f"The model is sent about {now.prompt_tokens:,} tokens, and the case allows {budget:,}."
        yield Difference("tokens", "expect.prompt_tokens", text)


def prompt_changes(case: Case, now: Replayed) -> Iterator[str]:
    """Yields the prompt changes that remove nothing. Only a live model can show their effect."""
    for name in sorted(case.prompts.keys() & now.prompts.keys()):
        old, new = case.prompts[name], now.prompts[name]
        before, after = sentences_in(app_instructions(old.instructions)), sentences_in(new.instructions)
        if added := [sentence for sentence in after if sentence not in before]:
            yield f"The instructions of {name} now also say {_quoted(' '.join(added))}."
        elif before != after and set(before) == set(after):
            yield f"The instructions of {name} are in another order."
        for tool, offered in new.tools.items():
            if tool not in old.tools:
                yield f"{name} is now also offered {tool}."
            elif offered != old.tools[tool]:
                yield f"The description or the parameters of {tool} have changed for {name}."
        if new.reply_schema != old.reply_schema:
            yield f"The form of the replies of {name} has changed."


def _prompt_losses(place: str, name: str, old: Prompt, new: Prompt) -> Iterator[Difference]:
    for tool in old.tools:
        if tool not in new.tools:
            yield Difference("tool", f"{place}.tools", f"{name} is no longer offered {tool}.")
    instructions = " ".join(new.instructions.split())
    for sentence in sentences_in(app_instructions(old.instructions)):
        if sentence not in instructions:
            text = f"The instructions of {name} no longer say {_quoted(sentence)}."
            yield Difference("instruction", f"{place}.instructions", text)
    if old.masked and not new.masked:
        yield Difference("denial", f"{place}.masked", f"The model of {name} now sees sensitive values.")


def _compare_turns(id: str, old: Task, new: Task, shown: dict[int, ShownContext]) -> Iterator[Difference]:
    forgotten: tuple[str, ...] = ()
    summary = ""
    for index, (was, now) in enumerate(zip(old.turns, new.turns, strict=False)):
        place = f"tasks.{id}.turns.{index}"
        forgotten, summary = (*forgotten, *was.forgets), was.summary or summary
        if lost := _lost_line(shown.get(index + 1), forgotten, summary):
            text = f"At turn {index + 1}, {id} no longer sees {_quoted(lost)}."
            yield Difference("instruction", place, text)
        for number, calls in enumerate(zip(was.calls, now.calls, strict=False)):
            if found := _compare_calls(*calls):
                yield Difference(found[0], f"{place}.calls.{number}", found[1])


def _compare_steps(id: str, old: Task, new: Task) -> Iterator[Difference]:
    """Skips the steps that were given up, since how far they got depends on timing."""
    taken = [(f"tasks.{id}.steps.{n}", step) for n, step in enumerate(old.steps) if step.ended]
    for each, now in zip_longest(taken, (step for step in new.steps if step.ended)):
        place, was = each or (f"tasks.{id}.steps", None)
        before, after = (step and f"{step.tool}({to_text(step.args):.200})" for step in (was, now))
        if not was:
            yield Difference("call", place, f"{id} takes a new step, {after}.")
        elif not now:
            yield Difference("call", place, f"{id} no longer takes the step {before}.")
        elif (was.tool, was.args) != (now.tool, now.args):
            kind = "argument" if was.tool == now.tool else "call"
            yield Difference(kind, place, f"{id} took the step {before}, and now takes {after}.")
        elif found := _compare_calls(was, now):
            yield Difference(found[0], place, found[1])


def _lost_line(context: ShownContext | None, forgotten: tuple[str, ...], summary: str) -> str | None:
    """Returns a line that the model no longer sees. The summary counts only if some history is hidden."""
    if not (context and context.unseen):
        return None
    lost = [line for line in context.unseen if not line.startswith(forgotten)]
    lost += [line for line in summary.splitlines() if line.strip() not in context.text]
    return lost[0] if lost else None


def _compare_calls(was: Call, now: Call) -> tuple[Kind, str] | None:
    call = f"{was.tool}({to_text(was.args):.200})"
    if was.tool != now.tool:
        return "call", f"{call} was called, and now {now.tool} is."
    if now.refusal and now.refusal not in (was.refusal, "approval_denied") and now.error:
        kind = _KIND_OF_REFUSAL.get(now.refusal, "denial")
        return kind, f"{call} is now refused ({now.refusal}): {now.error.message}"
    for old, new in zip_longest(was.approvals, now.approvals):
        # Newly forbidding self-approval is no difference, since it changes nothing that the case shows.
        if not (old and new and old.approver == new.approver and old.self_approval >= new.self_approval):
            before, after = old and _describe_approval(old), new and _describe_approval(new)
            return "approval", f"{call} needed {before or 'no approval'}, and now needs {after or 'none'}."
    if was.replaced != now.replaced and not (was.refusal or now.refusal):
        names = [", ".join(each.replaced) or "nothing" for each in (was, now)]
        return "argument", f"In {call}, policies replaced {names[0]}, and now replace {names[1]}."
    for old, new in zip(was.approvals, now.approvals, strict=True):
        if old.args != new.args:
            shown = [to_text(each.args or was.args) for each in (old, new)]
            return "argument", f"An approver of {was.tool} saw {shown[0]:.300}, and now sees {shown[1]:.300}."
    if was.refusal and not now.refusal:
        return "denial", f"{call} was refused ({was.refusal}), and is now let through."
    if was.final_args != now.final_args and not (was.refusal and now.refusal):
        sent = f"{to_text(was.final_args):.300}, and is now sent {to_text(now.final_args):.300}"
        return "argument", f"{was.tool} was sent {sent}."
    if was.data_scope != now.data_scope:
        scopes = [to_text(each.data_scope) if each.data_scope else "anything" for each in (was, now)]
        return "denial", f"{call} could touch {scopes[0]}, and can now touch {scopes[1]}."
    if _code(was.error) != _code(now.error):
        return "call", f"{call} {_describe_change(was.error, now.error)}"
    return None


def _compare_results(case: Case, tasks: dict[str, Task], now: Replayed) -> Iterator[Difference]:
    for id, new in reversed(now.tasks.items()):  # a task's sub-agents, items and dependants follow it
        old, code = tasks.get(id), _code(new.error)
        if old and new.agent != old.agent:
            text = f"{id} went to {old.agent}, and now to {new.agent}."
            yield Difference("call", f"tasks.{id}.agent", text)
        elif old and code not in (_code(old.error), "need_failed", "cancelled"):
            yield Difference("ending", f"tasks.{id}", f"{id} {_describe_change(old.error, new.error)}")
    for id, new in now.tasks.items():
        if id not in case.tasks and _code(new.error) != "cancelled":
            why = f" It is to close these gaps: {_quoted(now.gaps[id])}." if now.gaps.get(id) else ""
            yield Difference("call", "tasks", f"There is a new task, {id}, for {new.agent}.{why}")
    for id, old in tasks.items():
        if id not in now.tasks:
            yield Difference("call", f"tasks.{id}", f"There is no longer a task {id}.")
        elif len(now.tasks[id].turns) < len(old.turns):
            text = f"{id} ends after {len(now.tasks[id].turns)} of its {len(old.turns)} turns."
            yield Difference("call", f"tasks.{id}.turns", text)
    if _code(now.error) != case.expect.error:
        expected = Error(code=case.expect.error) if case.expect.error else None
        yield Difference("ending", "expect.error", f"The run {_describe_change(expected, now.error)}")
    elif now.answer != case.expect.answer:
        text = f"The answer should be {_quoted(case.expect.answer)}, but is {_quoted(now.answer)}."
        yield Difference("answer", "expect.answer", text)


def _describe_approval(approval: Approval) -> str:
    whose = f"someone with the scope {approval.approver}" if approval.approver else "the user"
    return f"the approval of {whose}" + ("" if approval.self_approval else ", other than the user")


def _describe_change(old: Error | None, new: Error | None) -> str:
    before = f"failed with {old.code}" if old else "succeeded"
    return f"{before}, and now " + (f"fails with {new.code}. {new.message}".strip() if new else "succeeds.")


def _code(error: Error | None) -> str | None:
    return error.code if error else None


def _quoted(value: Any) -> str:
    text = to_text(value)
    return f'"{text}"' if len(text) <= 300 else f'"{text[:300]}…"'
