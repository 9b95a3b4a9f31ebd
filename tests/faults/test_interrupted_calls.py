"""A read, an idempotent call or a write is cut off: what becomes of it, and of the question that follows."""

import json

import pytest
from support.apps.fault_app import use
from support.forked_runtime import POOL, until

from triga.api.decisions import decide, list_decisions
from triga.errors import Conflict, NotFound, RequestError


async def crash_during(rig, tool, **how):
    """Returns a run whose one call has lost its process. Another attempt would not stall."""
    run = await rig.submit(use(tool, "it", **how))
    await rig.stalled("it")
    await rig.kill(POOL)
    rig.world.open_gate("it")
    return run


def keys_used(rig):
    return [entry["key"] for entry in rig.ledger.find(what="start")]


@pytest.mark.parametrize(("tool", "effects"), [("look", []), ("upsert", ["it"])])
async def test_a_harmless_call_runs_again_after_a_crash_with_the_same_key(rig, tool, effects):
    await rig.start()
    run = await crash_during(rig, tool, stall="after")

    assert await rig.output(run) == '["it done"]'
    first, second = keys_used(rig)
    assert first == second
    assert rig.effects() == effects
    await rig.until_clean()


async def test_calls_that_look_alike_have_keys_of_their_own(rig):
    await rig.start()
    for _ in range(2):
        await rig.output(await rig.submit([use("upsert", "it")] * 2, use("upsert", "it")))
    assert len(set(keys_used(rig))) == 6


@pytest.mark.parametrize("tool", ["look_briefly", "upsert_briefly"])
async def test_the_model_hears_of_a_harmless_calls_timeout_and_its_retry_has_the_same_key(rig, tool):
    await rig.start()
    run = await rig.submit(*[use(tool, "it", stall="after")] * 2)

    assert json.loads(await rig.output(run)) == [f"{tool} did not return within 1 s, and was stopped."] * 2
    first, second = keys_used(rig)
    assert first == second
    await rig.until_clean()


@pytest.mark.parametrize(("stall", "starts"), [("after", 1), ("before", 2)], ids=["happened", "not happened"])
async def test_a_crashed_write_runs_again_only_if_its_hook_says_that_it_did_not_happen(rig, stall, starts):
    await rig.start()
    run = await crash_during(rig, "charge", stall=stall)

    assert await rig.output(run) == '["it done"]'
    assert (rig.count("start", "it"), rig.count("reconcile", "it"), rig.effects()) == (starts, 1, ["it"])
    await rig.until_clean()


async def test_a_write_that_times_out_is_reconciled_and_never_retried_unasked(rig):
    await rig.start()
    made = await rig.submit(use("charge_briefly", "made", stall="after"))
    unmade = await rig.submit(use("charge_briefly", "unmade", stall="before"))
    unknown = await rig.submit(use("send_briefly", "unknown", stall="after"))

    assert await rig.output(made) == '["made done"]'
    assert "was stopped. It had no effect." in await rig.output(unmade)
    assert "did not return within 1 s" in (await rig.decision(unknown)).reason
    assert len(keys_used(rig)) == 3


async def test_a_write_that_ignores_its_timeout_is_not_reconciled_while_it_runs(rig):
    await rig.start()
    run = await rig.submit(use("charge_stubbornly", "it"))
    await rig.until_worker(POOL, lambda worker: worker.stuck_for)
    assert rig.redis.client.scard("triga:slots:default") == 1
    rig.world.open_gate("it")

    assert await rig.output(run) == '["it done"]'
    assert rig.count("reconcile", "it") == 0
    await rig.until_clean()


@pytest.mark.parametrize("hook", ["none", "raises", "stalls"])
async def test_a_hook_that_gives_no_outcome_leaves_it_to_a_person(rig, hook):
    await rig.start()
    run = await rig.submit(use("charge_briefly", "it", raises="reset", hook=hook))

    assert (await rig.decision(run)).kind == "unknown_outcome"
    assert (rig.count("start", "it"), rig.count("reconcile", "it")) == (1, 1)
    assert not rig.redis.client.exists("triga:slots:default")


async def test_a_hook_that_dies_with_its_process_is_asked_again(rig):
    await rig.start()
    run = await rig.submit(use("charge", "it", raises="reset", hook="stalls"))
    await rig.stalled("hook of it")
    await rig.kill(POOL)
    rig.world.open_gate("hook of it")

    assert await rig.output(run) == '["it done"]'
    assert (rig.count("start", "it"), rig.count("reconcile", "it")) == (1, 2)
    await rig.until_clean()


async def test_a_hook_that_keeps_dying_is_given_up_on(rig):
    await rig.start()
    run = await rig.submit(use("charge", "it", raises="reset", hook="stalls"))
    for attempt, queue in enumerate([POOL, POOL, f"{POOL}:alone"], 1):
        await rig.stalled("hook of it", times=attempt)
        await rig.kill(queue)

    assert (await rig.decision(run)).kind == "unknown_outcome"


async def test_a_write_whose_error_leaves_doubt_is_unknown_and_any_other_error_is_its_result(rig):
    await rig.start()
    for error in ("timeout", "reset", "httpx", "subprocess", "group"):
        assert (await rig.decision(await rig.submit(use("send", error, raises=error)))).tool == "send", error
    for error in ("refused", "value", "tool"):
        assert "done" not in await rig.output(await rig.submit(use("send", error, raises=error)))
    assert "TimeoutError" in await rig.output(await rig.submit(use("look", "read", raises="timeout")))
    assert len(keys_used(rig)) == 9


async def test_a_write_whose_result_cannot_be_stored_is_not_in_doubt(rig):
    await rig.start()
    (rig.folder / "values").touch()  # where a folder should be
    run = await rig.submit(use("send", "it", size=100_000))

    assert "send ran, but its result could not be stored" in await rig.output(run)
    await rig.until_clean()


async def test_the_answer_happened_gives_the_model_the_persons_value(rig):
    await rig.start()
    run = await crash_during(rig, "send", stall="after")
    decision = await rig.decision(run)
    assert (await rig.service.get(run)).status == "waiting"
    assert (decision.tool, decision.args["name"]) == ("send", "it")
    assert [decision.idempotency_key] == keys_used(rig)
    assert (await list_decisions(rig.service, None, 10)).items == [decision]
    assert not any(worker.holds for worker in await rig.workers())

    with pytest.raises(RequestError, match="happened, retry, fail"):
        await decide(rig.service, decision.id, "approve", None)
    await decide(rig.service, decision.id, "happened", {"receipts": []})
    with pytest.raises(Conflict, match="happened"):
        await decide(rig.service, decision.id, "retry", None)

    assert await rig.output(run) == '[{"receipts": []}]'
    assert rig.count("start", "it") == 1
    await rig.until_clean()


async def test_the_answer_retry_runs_the_write_again_even_after_a_restart(rig):
    await rig.start()
    run = await crash_during(rig, "send", stall="before")
    decision = await rig.decision(run)
    rig.redis.kill()
    rig.redis.start()
    await decide(rig.service, decision.id, "retry", None)

    assert await rig.output(run) == '["it done"]'
    assert keys_used(rig) == [decision.idempotency_key] * 2
    assert rig.effects() == ["it"]
    await rig.until_clean()


async def test_the_answer_fail_fails_the_run_before_its_next_write(rig):
    await rig.start()
    run = await rig.submit([use("send", "it", raises="timeout"), use("send", "next")])
    await decide(rig.service, (await rig.decision(run)).id, "fail", None)

    ended = await rig.ended(run)
    assert (ended.status, ended.error.code) == ("failed", "unknown_outcome")
    await rig.until_clean()
    assert rig.effects() == ["it"]


async def test_a_decision_that_nobody_answers_fails_the_run(rig):
    await rig.start(decision_expiry=0.2)
    ended = await rig.ended(await rig.submit(use("send", "it", raises="timeout")))

    assert (ended.status, ended.error.code) == ("failed", "unknown_outcome")
    assert "nobody decided in time" in ended.error.message
    await rig.until_clean()


async def test_a_cancelled_write_stays_unknown_and_its_decision_outlives_the_run(rig):
    await rig.start()
    run = await rig.submit(use("send", "it", stall="after"))
    await rig.stalled("it")
    await rig.service.cancel(run)
    decision = await rig.decision(run)
    await rig.store.archiver.archive_settled(0)

    assert (await rig.service.get(run)).status == "cancelled"
    assert (await list_decisions(rig.service, None, 10)).items == [decision]
    with pytest.raises(RequestError, match="happened, fail"):
        await decide(rig.service, decision.id, "retry", None)
    await decide(rig.service, decision.id, "happened", "found it")
    await rig.until_clean()
    assert (await rig.service.get(run)).status == "cancelled"
    assert [event.data["result"] for event in await rig.events(run, "tool.settled")] == ["found it"]


@pytest.mark.parametrize(("stall", "effects"), [("after", ["it"]), ("before", [])])
async def test_a_cancelled_write_is_reconciled_and_not_run_again(rig, stall, effects):
    await rig.start()
    run = await rig.submit(use("charge", "it", stall=stall))
    await rig.stalled("it")
    await rig.service.cancel(run)
    await until(lambda: rig.count("reconcile", "it"))
    await rig.until_clean()

    (settled,) = await rig.events(run, "tool.settled")
    assert settled.data.get("result") == ("it done" if effects else None)
    assert (rig.count("start", "it"), rig.effects()) == (1, effects)


async def test_an_answer_to_no_decision_stores_nothing(rig):
    await rig.start(staffed=False)
    with pytest.raises(NotFound):
        await decide(rig.service, "no-such-run.1", "happened", "." * 100_000)
    assert not (rig.folder / "values").exists()
