"""Sessions and questions."""

import asyncio
import re

import pytest
from support.in_process_runtime import Fake, Gate, texts_of

from triga import Agent, Conflict, NotFound, ask_user, call
from triga.api.routes.sessions import Sessions
from triga.tools.identity import LOCAL, Identity


def echo(prompt):
    return f"re {prompt.text}"


async def test_a_run_sees_the_earlier_ones_whether_they_are_in_redis_or_in_the_archive(start_runtime):
    runtime = await start_runtime(Agent("clerk"), model=(model := Fake(echo)))
    await runtime.run("one", session="s")
    await runtime.archive()
    await runtime.restart()
    await runtime.run("two", session="s")
    await runtime.run("three", session="s")

    assert texts_of(model.requests[-1]) == ["one", "re one", "two", "re two", "three"]


async def test_a_session_belongs_to_its_owner(start_runtime):
    runtime = await start_runtime(Agent("clerk"), model=(model := Fake(echo)))
    await runtime.run("secret", session="s")
    for stranger in (Identity(user="other", tenant="local"), Identity(user="local", tenant="other")):
        with pytest.raises(NotFound):
            await Sessions(runtime.service.acting_for(stranger)).read("s")
        await runtime.run("hello", stranger, session="s")
        assert texts_of(model.requests[-1]) == ["hello"]


async def test_runs_take_turns_in_order_and_hold_no_worker_meanwhile(start_runtime):
    gate = Gate("first done")
    model = Fake(lambda prompt: gate.hold() if prompt.text == "0" else echo(prompt))
    runtime = await start_runtime(Agent("clerk"), model=model)
    run_ids = [await runtime.submit(str(number), session="s") for number in range(6)]
    await gate.reached()

    assert (await runtime.run("elsewhere", session="t")).status == "succeeded"
    assert [(await runtime.service.get(id)).status for id in run_ids] == ["running", *["queued"] * 5]
    assert await runtime.holds() == 1
    await runtime.service.cancel(run_ids[2])
    gate.open()
    await asyncio.gather(*map(runtime.wait, run_ids))

    started = [request.messages[-1].text for request in model.requests]
    assert started == ["0", "elsewhere", "1", "3", "4", "5"]


async def test_a_question_parks_its_run_which_does_not_block_another_entrys(start_runtime):
    def reply(prompt):
        if prompt.text != "book":
            return echo(prompt)
        return f"Booked {prompt.results[0]}" if prompt.results else call("ask_user", question="Which day?")

    runtime = await start_runtime(Agent("clerk", tools=[ask_user]), Agent("porter"), model=Fake(reply))
    [question] = (await runtime.run("book", session="s")).waiting_on
    assert (question.kind, question.reason, await runtime.holds()) == ("question", "Which day?", 0)
    assert (await runtime.run("hello", session="s", entry="porter")).output == "re hello"
    with pytest.raises(Conflict, match="waiting"):
        await runtime.sessions.delete("s")

    await runtime.restart()
    assert (await runtime.reply(question, "Monday")).output == "Booked Monday"


async def test_an_unanswered_question_fails_its_run_and_a_cancel_withdraws_one(start_runtime):
    model = Fake(call("ask_user", question="Well?"))
    hasty = await start_runtime(Agent("clerk", tools=[ask_user]), model=model, expiry=0.05)
    assert (await hasty.ended(await hasty.submit())).error.code == "question_expired"

    patient = await start_runtime(Agent("clerk", tools=[ask_user]), model=model)
    cancelled = await patient.service.cancel((await patient.run()).id)
    assert (cancelled.status, cancelled.waiting_on) == ("cancelled", [])


async def test_a_deleted_turn_leaves_the_summaries_and_the_other_turns_stay(start_runtime):
    def summarise(prompt):
        return " ".join(sorted(set(re.findall(r"topic\d+", prompt.text))))

    model = Fake(lambda prompt: "Noted.", window=2000, summariser=summarise)
    runtime = await start_runtime(Agent("clerk"), model=model)
    runs = [await runtime.run(f"topic{n} " + "and so on " * 100, session="s") for n in range(8)]

    def topics():
        return set(re.findall(r"topic(\d+)", str(model.requests[-1].messages)))

    assert model.summaries and topics() == set("01234567")
    await runtime.store.deletion.delete_run(LOCAL, runs[1].id)

    journals = await runtime.store.reader.journals([run.id for run in runs])
    assert len(journals) == 7 and "topic1" not in str(journals)
    assert [each["after"] for each in await runtime.events(runs[2].id, "session.joined")] == [runs[0].id]
    await runtime.run("topic8", session="s")
    assert topics() == set("02345678")


async def test_a_deleted_session_leaves_nothing(start_runtime):
    runtime = await start_runtime(Agent("clerk"), model=(model := Fake(echo)))
    run = await runtime.run("x" * 70_000, session="s")
    assert list((runtime.folder / "values").iterdir())

    await runtime.sessions.delete("s")
    with pytest.raises(NotFound):
        await runtime.service.get(run.id)
    assert not list((runtime.folder / "values").iterdir())
    await runtime.run("afresh", session="s")
    assert texts_of(model.requests[-1]) == ["afresh"]
