"""The loop's decisions, with no store and no model."""

import copy

import pytest

from triga import Agent, Limits, tool
from triga.runtime.journal.conversation import Conversation
from triga.runtime.limits import combine
from triga.runtime.loop.steps import AskModel, CallTools, Fail, Judge, next_step
from triga.runtime.output import UnusableReply, read_object
from triga.runtime.schema.events import TYPES


@tool(effect="read")
def read(): ...
def write(): ...


AGENT = Agent("a", tools=[read, write, Agent("reader", tools=[read]), Agent("writer", tools=[write])])
OPENING = ("message.added", {"text": "Go"})


def replied(*names, text="", ms=0):
    calls = [{"id": str(n), "name": name, "arguments": {}} for n, name in enumerate(names)]
    return "model.replied", {"model": "scripted", "text": text, "calls": calls, "ms": ms}


def as_event(kind, data):
    return TYPES[kind](data=data)


def finished(n, ms=0):
    return "tool.finished", {"call": str(n), "result": n, "ms": ms}


def folded(*events):
    conversation = Conversation()
    for event in (OPENING, *events):
        conversation.apply(as_event(*event))
    return conversation


def step_after(*events, **limits):
    return next_step(folded(*events), AGENT, Limits(**limits))


def test_the_states_follow_one_another():
    assert step_after() == AskModel(600)
    assert isinstance(step_after(replied("read")), CallTools)
    assert step_after(replied("read"), finished(0)) == AskModel(600)
    assert isinstance(step_after(replied(text="Done")), Judge)
    assert step_after(replied(text="Done"), OPENING) == AskModel(600)


def test_deciding_changes_nothing():
    conversation = folded(replied("read", "write"), finished(0))
    before = copy.deepcopy(vars(conversation))
    assert next_step(conversation, AGENT, Limits()) == next_step(conversation, AGENT, Limits())
    assert vars(conversation) == before


def test_neighbouring_reads_share_a_step_and_a_sub_agent_counts_as_its_tools_do():
    conversation, batches = folded(replied("read", "reader", "write", "writer", "read", "read")), []
    while isinstance(step := next_step(conversation, AGENT, Limits()), CallTools):
        batches.append([call.name for call in step.calls])
        for call in step.calls:
            conversation.apply(as_event(*finished(int(call.id))))
    assert batches == [["read", "reader"], ["write"], ["writer"], ["read", "read"]]


def test_a_batch_of_reads_costs_its_slowest_call_and_writes_add_up():
    turn = replied("read", "read", "write", "write", ms=1000)
    ends = [finished(n, ms) for n, ms in enumerate([2000, 3000, 4000, 5000])]
    assert step_after(turn, *ends, timeout=20) == AskModel(7)


@pytest.mark.parametrize(
    ("limit", "enough", "code"),
    [("turns", 2, "turn_limit"), ("tool_calls", 2, "tool_call_limit"), ("timeout", 2, "task_timeout")],
)
def test_each_limit_holds_exactly(limit, enough, code):
    turn = replied("read", "read", ms=1000)
    assert isinstance(step_after(turn, **{limit: enough}), CallTools)
    step = step_after(turn, **{limit: enough - 1})
    assert isinstance(step, Fail) and step.error.code == code


def test_an_answer_counts_even_at_the_limits():
    assert isinstance(step_after(replied(text="Done", ms=5000), turns=1, timeout=1), Judge)


def test_later_layers_override_only_what_they_set_and_a_request_only_lowers():
    limits = combine(Limits(turns=50, replans=1), None, Limits(turns=30), asked={"replans": 9, "depth": 1})
    assert (limits.turns, limits.replans, limits.depth, limits.tool_calls) == (30, 1, 1, 20)


@pytest.mark.parametrize(
    "text", ['{"a": 1}', 'Here: {"a": 1}. Enjoy {it}', 'For {a}:\n```json\n{"a": 1}\n```']
)
def test_an_object_is_found_within_prose(text):
    assert read_object(text) == {"a": 1}


@pytest.mark.parametrize(
    "text", ["None", '{"a": {"b": 1}', '{"a": NaN}', '{"a": 1e999}', pytest.param('{"a":' * 9999, id="deep")]
)
def test_what_is_no_json_object_is_unfit(text):
    with pytest.raises(UnusableReply):
        read_object(text)
