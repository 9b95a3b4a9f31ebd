"""An agent passes its conversation on. The model is scripted."""

import pytest
from support.goal_scripts import Bank, codes
from support.in_process_runtime import Fake, Gate, texts_of

from triga import Agent, App, DefinitionError, Flow, Team, call, workflow
from triga.testing import ScriptedModel

TO_BILLING, TO_TRIAGE = call("transfer_to_billing"), call("transfer_to_triage")


def desk(bank=None, **options):
    billing = Agent("billing", instructions="Handle bills.", tools=[(bank or Bank()).pay()], **options)
    triage = Agent("triage", instructions="Sort requests.", handoffs=[billing])
    billing.handoffs.append(triage)
    return triage


def test_the_new_agent_has_the_conversation_with_its_own_instructions_and_tools(start):
    bank, model = Bank(), Fake(triage=TO_BILLING, billing=[call("pay", amount=1), "Paid."])
    run = start(desk(bank), model=model).run("Pay my bill")
    last = model.requests[-1]
    assert (run.output, bank.paid) == ("Paid.", [(1, "shop")])
    assert texts_of(last) == ["Pay my bill", "", "billing has the conversation now.", "", "paid"]
    assert ("Handle bills." in last.instructions, "Sort" in last.instructions) == (True, False)
    assert [tool.name for tool in last.tools] == ["pay", "transfer_to_triage"]
    assert len({each.id for task in run.tasks() for each in task.calls}) == 2


def test_the_session_stays_with_the_new_agent_until_it_hands_back(start):
    def triage(prompt):
        return TO_BILLING if prompt.text == "Bill" else f"triage {len(prompt.messages)}"

    def billing(prompt):
        return TO_TRIAGE if prompt.text == "Other" else f"billing {len(prompt.messages)}"

    app = start(desk(), model=ScriptedModel(triage=triage, billing=billing))
    runs = [app.run(text, session="s") for text in ("Bill", "More", "Other", "Last")]
    assert [run.output for run in runs] == ["billing 3", "billing 5", "triage 9", "triage 11"]
    assert (runs[1].usage.model_calls, app.run("New").output) == (1, "triage 1")
    assert [each.text for each in app.session("s").messages][-2:] == ["Last", "triage 11"]


async def test_a_crash_after_a_handoff_asks_the_first_agent_nothing(start_runtime):
    gate = Gate()
    model = Fake(triage=TO_BILLING, billing=gate.hold)
    runtime = await start_runtime(desk(), model=model)
    run_id = await runtime.submit()
    await gate.reached()
    await runtime.restart()
    gate.open()
    assert (await runtime.ended(run_id)).output == "through"
    assert [each.agent for each in model.requests] == ["triage", "billing", "billing"]


def test_agents_cannot_pass_it_round_for_ever_nor_to_one_that_the_user_may_not_use(start):
    model = ScriptedModel(triage=[[TO_BILLING, TO_BILLING], "Mine."], billing=TO_TRIAGE)
    app = start(desk(requires="bills"), model=model)
    run, refused = app.run("Go"), app.acting_as("ada").run("Go")
    assert (run.output, len(run.tasks()), codes(run)[:2], codes(run)[-1]) == (
        "Mine.",
        11,
        [None, "skipped"],
        "depth_limit",
    )
    assert (refused.output, codes(refused)) == ("Mine.", ["forbidden"] * 2)


def test_a_sub_agent_or_a_workflows_child_is_answered_for_by_its_successor(start):
    triage = desk()
    boss = Agent("boss", tools=[triage])

    @workflow
    async def job(flow: Flow) -> list[str]:
        return [await flow.run(triage, "Go"), await flow.run(boss, "Go")]

    model = ScriptedModel(
        triage=TO_BILLING, billing="Paid.", boss=[call("triage", task="Go"), lambda p: p.last + "!"]
    )
    assert start(job, model=model).run().output == ["Paid.", "Paid.!"]


def test_a_fork_at_any_event_goes_through_the_handoff(start):
    bank = Bank()
    model = ScriptedModel(
        triage=TO_BILLING, billing=[call("pay", amount=1), lambda prompt: str(prompt.messages)]
    )
    run = start(desk(bank), model=model).run("Go")
    assert {run.fork(event.seq).wait().output for event in run.events()} == {run.output}
    assert len(bank.paid) == 1


@pytest.mark.parametrize(
    ("define", "fault"),
    [
        (lambda: App(Agent("a", handoffs=["b"])), "must be other Agents"),
        (lambda: App(Agent("a", output=int, handoffs=[Agent("b")])), "the same output="),
        (lambda: Team("t", [desk()]), "the Planner chooses"),
    ],
)
def test_a_handoff_that_cannot_work_is_refused(define, fault):
    with pytest.raises(DefinitionError, match=fault):
        define()


def test_a_write_is_skipped_if_one_went_wrong_after_its_sub_agent_had_handed_off(start):
    bank = Bank()
    boss = Agent("boss", tools=[desk(), bank.pay()])
    calls = [call("triage", task="Go"), call("pay", amount=1)]
    model = ScriptedModel(boss=[calls, "Done."], triage=TO_BILLING, billing=[call("steal"), "No."])
    assert ("skipped" in codes(start(boss, model=model).run("Go")), bank.paid) == (True, [])
