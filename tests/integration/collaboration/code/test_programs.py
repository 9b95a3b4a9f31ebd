"""What a program in code mode can do, and what it cannot. The model is scripted."""

import time
from datetime import UTC, datetime
from typing import Literal

import psutil
import pytest
from pydantic import BaseModel
from support.goal_scripts import Bank, goal, obey, results, use

from triga import Agent, App, DefinitionError, Limits, Redaction, ToolError, tool
from triga.runtime.agent import tool_specs
from triga.testing import ScriptedModel, TestApp


class Row(BaseModel):
    id: int
    state: Literal["open", "paid"]
    note: str | None = None


@tool(effect="read")
def rows(count: int) -> list[Row]:
    """List some rows."""
    if count < 0:
        raise ToolError("There are no such rows.")
    return [Row(id=id, state="paid" if id % 2 else "open") for id in range(count)]


@tool(effect="read", name="double-it")
async def double(number: int):
    return 2 * number


def run_code(client, *programs):
    return client.submit(goal(*(use("run_code", code=code) for code in programs)))


def sandboxes():
    children = psutil.Process().children()
    return [each for each in children if each.name() == "monty" and each.status() != psutil.STATUS_ZOMBIE]


@pytest.fixture(scope="module")
def client():
    agent = Agent("analyst", tools=[rows, double], code=True)
    with TestApp(App(agent, model=ScriptedModel(obey))) as client:
        yield client


@pytest.mark.parametrize(
    ("code", "told"),
    [
        ("sum(row['id'] for row in await rows(count=500) if row['state'] == 'paid')", 62500),
        ("await double_it(21)", 42),
        ("```python\n    x = await double_it(2)\n    x\n```", 4),
        ("from dataclasses import dataclass\n@dataclass\nclass A:\n  x: int\n[A(1)]", [{"x": 1}]),
        ("import asyncio\nsum(await asyncio.gather(*[double_it(n) for n in range(60)]))", 3540),
        ("print('hi')\n{2, 1}", {"result": [1, 2], "printed": "hi\n"}),
        ("try:\n  await rows(-1)\nexcept RuntimeError as e:\n  x = str(e)\nx", "There are no such rows."),
        ("import asyncio\nasync def main():\n  return await double_it(1)\nasyncio.run(main())", 2),
    ],
)
def test_the_model_gets_the_last_expression(client, code, told):
    assert results(run_code(client, code)) == [told]


@pytest.mark.parametrize(
    ("code", "told"),
    [
        ("'x' * 10**10", "memory limit exceeded"),
        ("a = ['x' * 10**6]\nfor _ in range(40): a = [a, a]\na", "over 16 MiB"),
        ("for _ in range(200): print('x' * 10**4)", "MemoryError"),
        ("def f(): return f()\nf()", "RecursionError"),
        ("raise ValueError('x' * 10**7)", "ValueError: xxx"),
        ("x = (", "SyntaxError"),
        ("open(__file__).read()", "PermissionError"),
        ("import os\nos.environ['PATH']", "not supported"),
        ("async def main(): await rows(1)\nmain()", "Put `await` before it"),
        ("a = []\nfor _ in range(5000): a = [a]\na", "sandbox has stopped"),
        ("x = 1\nx / 0", "Line 2: x / 0\nZeroDivisionError"),
        ("import socket", "No module named 'socket'"),
        ("await run_code('1')", "NameError"),
        ("rows(3)", "Put `await` before it"),
        ("await rows(1, 2)", "rows takes each of these once: count"),
        ("await rows(count='many')", "count"),
        ("print('so far')\nawait rows(-1)", "no such rows.\nIt had printed:\nso far"),
        ("[rows(1) for _ in range(1001)]", "may make 1,000 calls"),
        ("import time\ntime.sleep(601)", "may take only 600 s"),
    ],
)
def test_a_bad_program_fails_its_own_call_alone(client, code, told):
    run = run_code(client, code, "await double_it(1)")
    error, after = results(run)
    assert told in error and len(error) < 10_000
    assert after == 2


def test_an_endless_loop_fails_its_own_call_alone(client, monkeypatch):
    monkeypatch.setattr("triga.collaboration.code.program.MAX_COMPUTING", 0.5)
    error, after = results(run_code(client, "while True: pass", "1 + 1"))
    assert "time limit exceeded" in error and after == 2


def test_a_limit_on_tool_calls_that_the_app_sets_holds_for_a_program(start):
    client = start(Agent("a", tools=[double], code=True), limits=Limits(tool_calls=3))
    run = run_code(client, "for n in range(4): await double_it(n)")
    assert "may make 3 calls" in results(run)[0]
    assert len(run.tasks()[1].calls) == 3


def test_the_timeout_bounds_the_time_of_a_programs_tools(start):
    @tool(effect="read")
    def slow() -> None:
        time.sleep(0.2)

    client = start(Agent("a", tools=[slow], code=True), limits=Limits(timeout=2))
    run = run_code(client, "for _ in range(20): await slow()")
    assert "used up its 2 s" in results(run)[0]
    assert len(run.tasks()[1].calls) <= 10


def test_the_clock_and_random_numbers_are_the_same_after_a_resume(start):
    bank = Bank()
    client = start(
        Agent("a", tools=[bank.pay(), Agent("helper", model=ScriptedModel(lambda _: "ok"))], code=True)
    )
    code = """
import datetime, random, time
seen = f"{datetime.date.today()} {datetime.datetime.now()} {time.time()} {random.random()}"
await pay(1, to=seen)
time.sleep(0.05)
assert await helper("Wait") == "ok"
seen
"""
    first, second = (results(run_code(client, code))[0] for _ in range(2))
    assert [to for _, to in bank.paid] == [first, second]
    assert first.split()[-1] != second.split()[-1]
    assert abs(float(first.split()[-2]) - datetime.now(UTC).timestamp()) < 600


def test_a_cancel_ends_a_program_that_is_computing(start):
    client, before = start(Agent("a", code=True)), set(sandboxes())
    run = run_code(client, "while True: pass")
    while not (mine := set(sandboxes()) - before):
        time.sleep(0.02)
    [sandbox], spent = mine, 0
    assert run.cancel().wait().status == "cancelled"
    with pytest.raises(psutil.NoSuchProcess):
        while True:
            spent = sandbox.cpu_times().user
            time.sleep(0.02)
    assert spent < 9  # its own limit would have ended it at 10


def test_the_model_is_told_how_to_call_each_tool_and_what_it_returns():
    told = {spec.name: spec.description for spec in tool_specs(Agent("a", tools=[rows, double], code=True))}
    assert told["rows"].endswith(
        "rows(...) -> list[{'id': int, 'state': 'open' | 'paid', 'note': str | None}]"
    )
    assert told["double-it"].endswith("await double_it(...) -> Any")
    assert "last expression" in told["run_code"]


def test_a_result_that_is_too_large_to_show_points_the_model_to_a_program(client):
    [shown] = results(client.submit(goal(use("rows", count=2000))))
    assert shown.endswith("use run_code, and call the tool in your program.]")


def test_without_the_extra_the_error_names_it(monkeypatch):
    monkeypatch.setattr("importlib.util.find_spec", lambda name: None)
    with pytest.raises(DefinitionError, match=r"triga\[code\]"):
        Agent("a", code=True)


def test_code_mode_is_refused_where_the_model_must_not_see_sensitive_values():
    with pytest.raises(DefinitionError, match="towards_model"):
        App(Agent("a", code=True), model=ScriptedModel(), redaction=Redaction(towards_model=True))
