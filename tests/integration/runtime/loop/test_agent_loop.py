"""Lone agents and sub-agents, from goal to answer. Every model here is scripted."""

import json
import socket
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from pydantic import BaseModel, Field
from support.scripted_runs import Gate, Recorder, Streamer, events_of, results, tasks_by_id
from support.waiting import wait_until

from triga import Agent, Limits, Model, Pool, RunError, tool
from triga.runtime.schema.messages import Reply, ToolCall
from triga.testing import ScriptedModel, call


@tool(effect="read")
def add(a: int, b: int) -> int:
    """Add two numbers."""
    return a + b


ADD = call("add", a=1, b=2)


class Verbatim(ScriptedModel):
    """Gives whole replies, with what only a provider can set."""

    async def complete(self, request, sink):
        return self._default[sum(isinstance(message, Reply) for message in request.messages)]


def test_a_lone_agent_is_one_task_that_sees_its_instructions_goal_and_input(start):
    model = Recorder(ADD, lambda prompt: f"It is {prompt.results[0]}.")
    run = start(Agent("a", instructions="Be exact.", tools=[add]), model=model).run("Sum", input={"x": "é"})
    assert (run.output, run.usage.model_calls, run.usage.tool_calls) == ("It is 3.", 2, 1)
    assert [(task.id, task.status, task.attempts) for task in run.tasks()] == [("a", "succeeded", 1)]
    today = f"Today is {next(iter(run.events())).at:%A, %Y-%m-%d} (UTC)."
    assert model.requests[0].instructions == f"{today}\n\nBe exact."
    assert model.opening("a") == 'Sum\n\nInput: {"x": "é"}'


def test_a_model_that_loops_ends_at_the_turn_limit_which_a_request_can_only_lower(start):
    client = start(Agent("a", tools=[add], limits=Limits(turns=4)), model=ScriptedModel(lambda _: ADD))
    for asked, turns in [(None, 4), ({"turns": 99}, 4), (Limits(turns=2), 2), (Limits(tool_calls=9), 4)]:
        run = client.run("Go", limits=asked)
        assert (run.error.code, run.usage.model_calls, run.usage.tool_calls) == (
            "turn_limit",
            turns,
            turns - 1,
        )
    with pytest.raises(RunError, match=r"Raise Limits\(turns=") as raised:
        _ = run.output
    assert raised.value.code == "turn_limit"


def test_a_turn_that_would_pass_the_tool_call_limit_makes_none_of_its_calls(start):
    model = ScriptedModel(lambda _: [ADD, ADD])
    run = start(Agent("a", tools=[add]), model=model, limits=Limits(tool_calls=3)).run("Go")
    assert (run.error.code, run.usage.tool_calls) == ("tool_call_limit", 2)


@pytest.mark.parametrize("hangs", ["model", "tool"])
def test_the_timeout_stops_whatever_hangs(start, hangs):
    gate = Gate()

    @tool(effect="read")
    async def hang():
        await gate.hold()

    model = ScriptedModel(gate.hold) if hangs == "model" else ScriptedModel(call("hang"), "Too late")
    run = start(Agent("a", tools=[hang]), model=model).run("Go", limits={"timeout": 1})
    assert run.error.code == "task_timeout"
    wait_until(gate.cancelled.is_set)


def test_waiting_for_a_pool_is_not_counted_against_the_timeout(start):
    gate = Gate()

    @tool(effect="read", pool="one")
    async def use():
        await gate.hold()

    model = ScriptedModel(call("use"), "Done")
    client = start(Agent("a", tools=[use]), model=model, pools=[Pool("one", concurrency=1)])
    client.submit("Takes the slot")
    gate.await_arrival()
    waiting = client.submit("Waits", limits={"timeout": 1})
    # This one's deadline, which does count queueing, is the clock.
    assert client.run("Waits longer", limits={"deadline": 1.5}).error.code == "deadline_exceeded"
    gate.open()
    assert waiting.wait().output == "Done"


class Score(BaseModel):
    points: int = Field(le=10, alias="Points")


def test_a_typed_output_is_asked_for_again_with_the_fault(start):
    model = Recorder("Ten!", {"Points": 11}, 'Sure:\n```json\n{"Points": 10}\n```')
    run = start(Agent("a", output=Score), model=model).run("Go")
    assert run.output == Score(Points=10)
    _, first, second = (event.data["text"] for event in events_of(run, "message.added"))
    assert "not a JSON object" in first and "Points: Input should be less than or equal to 10" in second
    assert model.requests[0].output_schema["required"] == ["Points"]


@pytest.mark.parametrize(
    ("kind", "value"), [(list[int], []), (bool, False), (int | None, None), (float, 1.5)]
)
def test_an_output_that_is_no_object_is_wrapped_for_the_model_only(start, kind, value):
    run = start(Agent("a", output=kind), model=ScriptedModel({"other": 1}, {"value": value})).run("Go")
    assert (run.output, run.to_dict()["output"]) == (value, value)


def test_an_output_that_never_fits_fails_with_the_last_fault(start):
    model = ScriptedModel(lambda _: {"Points": 11})
    run = start(Agent("a", output=Score), model=model).run("Go", limits={"turns": 3})
    assert run.error.code == "turn_limit" and "less than or equal to 10" in run.error.message


def test_empty_cut_off_and_malformed_replies_are_asked_for_again(start):
    model = Verbatim(
        Reply(model="scripted", text=" \n"),
        Reply(model="scripted", text="The answer i", cut_short=True),
        Reply(model="scripted", calls=[ToolCall(name="add", arguments='{"a": 1,', id="same")] * 2),
        Reply(model="scripted", text="Three"),
    )
    run = start(Agent("a", tools=[add]), model=model).run("Go")
    assert run.output == "Three"
    _, empty, cut = (event.data["text"] for event in events_of(run, "message.added"))
    assert "empty" in empty and "cut off" in cut
    calls = run.tasks()[0].calls
    assert [(made.id, made.error.code) for made in calls] == [
        (f"call0000{n}", "bad_arguments") for n in (1, 2)
    ]


def test_a_model_cannot_call_another_agents_tool(start):
    client = start(Agent("a", output=list), Agent("b", tools=[add]), model=ScriptedModel(ADD, results))
    assert client.run("Go").output == ["There is no tool 'add'. You have: none."]


def test_text_deltas_are_opt_in_and_rebuild_the_reply_from_its_start(start):
    model = Streamer()
    run = start(Agent("a"), model=model).submit("Go")
    model.gate.await_arrival()
    text, deltas = "", 0
    for event in run.events(deltas=True):
        if event.type == "text.delta":
            assert (event.seq, event.task, event.data["attempt"], event.data["turn"]) == (None, "a", 1, 1)
            text = text[: event.data["offset"]] + event.data["text"]
            if (deltas := deltas + 1) == 3:
                model.gate.open()
    assert text and run.output.startswith(text)
    assert "text.delta" not in {event.type for event in run.events(deltas=True)}


def test_a_sub_agent_is_a_child_task_that_sees_only_what_it_was_asked(start):
    helper = Agent("helper", description="Does sums.", tools=[add], output=Score)
    asks = [call("helper", task="One and two"), call("helper"), call("helper", task="Again")]
    model = Recorder(boss=[asks, results], helper=[ADD, lambda prompt: {"Points": prompt.results[0]}])
    run = start(Agent("boss", tools=[helper], output=list), model=model).run("A secret goal")
    first, refused, again = run.output
    assert first == again == {"points": 3} and "arguments are wrong" in refused
    assert [(task.id, task.parent, task.depth) for task in run.tasks()] == [
        ("boss", None, 0),
        ("boss.helper.1", "boss", 1),
        ("boss.helper.3", "boss", 1),
    ]
    assert model.opening("boss.helper.1") == "One and two"
    assert model.requests[0].tools[0].description == "Does sums."


def test_a_parent_is_parked_while_its_child_works_and_hears_of_its_failure(start):
    gate = Gate()

    async def flounder(_):
        await gate.hold()
        return ""

    helper = Agent("helper", limits=Limits(turns=1), model=ScriptedModel(flounder))
    model = ScriptedModel(call("helper", task="Help"), results)
    run = start(Agent("boss", tools=[helper], output=list), model=model).submit("Go")
    gate.await_arrival()
    assert (tasks_by_id(run)["boss"].status, run.wait(0).status) == ("waiting", "running")
    gate.open()
    assert "no usable answer in 1 turn" in run.wait().output[0]


def test_sub_agents_stop_at_the_depth_limit(start):
    top = Agent("top", tools=[Agent("middle", tools=[Agent("bottom")])])
    relay = lambda prompt: prompt.last  # noqa: E731
    model = ScriptedModel(
        top=[call("middle", task="Go"), relay], middle=[call("bottom", task="Go"), relay], bottom="Deep"
    )
    client = start(top, model=model)
    assert client.run("Go").output == "Deep"
    shallow = client.run("Go", limits={"depth": 1})
    assert "only 1 deep" in shallow.output and len(shallow.tasks()) == 2


class Provider(BaseHTTPRequestHandler):
    """Chat Completions, scripted: it asks for a sum, and then repeats the result."""

    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.requests.append(request)
        if (last := request["messages"][-1])["role"] == "tool":
            deltas, finish = [{"content": "It is "}, {"content": last["content"]}], "stop"
        else:
            parts = [{"name": "add", "arguments": '{"a": 1,'}, {"arguments": '"b": 2}'}]
            deltas, finish = (
                [{"tool_calls": [{"index": 0, "function": part}]} for part in parts],
                "tool_calls",
            )
        chunks = [{"choices": [{"index": 0, "delta": delta}]} for delta in deltas]
        chunks.append({"choices": [{"index": 0, "delta": {}, "finish_reason": finish}]})
        chunks.append({"choices": [], "usage": {"prompt_tokens": 7, "completion_tokens": 3}})
        self.send_response(200)
        self.send_header("Content-Type", "text/event-stream")
        self.end_headers()
        self.wfile.write("".join(f"data: {d}\n\n" for d in [*map(json.dumps, chunks), "[DONE]"]).encode())


def test_a_run_goes_through_the_openai_compatible_client(start):
    with ThreadingHTTPServer(("127.0.0.1", 0), Provider) as server:
        server.requests = []
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        model = Model("compat:scripted", base_url=f"http://127.0.0.1:{server.server_port}/v1", api_key="")
        run = start(Agent("a", tools=[add]), model=model).run("Sum")
        server.shutdown()
    assert (run.output, run.usage.input_tokens, run.usage.output_tokens) == ("It is 3", 14, 6)
    *_, asked, answered = server.requests[1]["messages"]
    assert asked["tool_calls"][0]["id"] == answered["tool_call_id"] == "call00001"


def test_an_unreachable_model_fails_the_run_with_its_address(start):
    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{unheard.getsockname()[1]}"
        model = Model("compat:x", base_url=f"http://{address}/v1", api_key="", retries=0)
        run = start(Agent("a"), model=model).run("Go")
    assert (run.status, run.error.code) == ("failed", "model_unreachable") and address in run.error.message
