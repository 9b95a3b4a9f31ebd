"""A program under crashes, and as a golden case. The model is scripted."""

from support.goal_scripts import Bank

from triga import Agent, App, Approval, Context, Outcome, tool
from triga.evals import add_case, replay
from triga.testing import ScriptedModel, TestApp, call, simulate

CODE = """
import asyncio, random
found = [await query("a"), *await asyncio.gather(query("b"), query("c"))]
await pay(len(found), to=str(random.random()))
"""
MODEL = ScriptedModel(call("run_code", code=CODE), "Paid.")


def test_a_program_survives_a_crash_at_every_step_and_makes_its_write_once():
    keys = []

    def check(ctx):
        return Outcome.happened("paid") if ctx.idempotency_key in keys else Outcome.not_happened()

    @tool(approval=Approval(), reconcile=check)
    def pay(ctx: Context, amount: int, to: str) -> str:
        keys.append(ctx.idempotency_key)
        return "paid"

    report = simulate(App(Agent("a", tools=[Bank().query(), pay], code=True), model=MODEL), "Pay", seeds=5)
    assert report.ok, report
    assert len(keys) == report.simulations > 30


def test_a_golden_case_runs_the_program_on_its_recorded_results(tmp_path):
    bank = Bank()
    app = App(Agent("a", tools=[bank.query(), bank.pay()], code=True), model=MODEL)
    with TestApp(app) as client:
        add_case(app, client.run("Pay"), tmp_path, name="pay")
    assert [result.difference for result in replay(app, tmp_path)] == [None]
    assert (len(bank.queries), len(bank.paid)) == (3, 1)
