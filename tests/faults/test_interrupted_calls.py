"""A read, an idempotent call or a write is cut off: what becomes of it, and of the question that follows."""

import json

import pytest
from support.apps.fault_app import use
from support.forked_runtime import POOL
from support.waiting import async_wait_until

from triga.api.decisions import decide, list_decisions
from triga.errors import Conflict, NotFound, RequestError


async def crash_during(runtime, tool, **how):
    """Returns a run whose one call has lost its process. Another attempt would not stall."""
    run = await runtime.submit(use(tool, "it", **how))
    await runtime.stalled("it")
    await runtime.kill(POOL)
    runtime.world.open_gate("it")
    return run


def keys_used(runtime):
    return [entry["key"] for entry in runtime.ledger.find(what="start")]


@pytest.mark.parametrize(("tool", "effects"), [("look", []), ("upsert", ["it"])])
async def test_a_harmless_call_runs_again_after_a_crash_with_the_same_key(runtime, tool, effects):
    await runtime.start()
    run = await crash_during(runtime, tool, stall="after")

    assert await runtime.output(run) == '["it done"]'
    first, second = keys_used(runtime)
    assert first == second
    assert runtime.effects() == effects
    await runtime.until_clean()


async def test_calls_that_look_alike_have_keys_of_their_own(runtime):
    await runtime.start()
    for _ in range(2):
        await runtime.output(await runtime.submit([use("upsert", "it")] * 2, use("upsert", "it")))
    assert len(set(keys_used(runtime))) == 6


@pytest.mark.parametrize("tool", ["look_briefly", "upsert_briefly"])
async def test_the_model_hears_of_a_harmless_calls_timeout_and_its_retry_has_the_same_key(runtime, tool):
    await runtime.start()
    run = await runtime.submit(*[use(tool, "it", stall="after")] * 2)

    assert (
        json.loads(await runtime.output(run)) == [f"{tool} did not return within 1 s, and was stopped."] * 2
    )
    first, second = keys_used(runtime)
    assert first == second
    await runtime.until_clean()


@pytest.mark.parametrize(("stall", "starts"), [("after", 1), ("before", 2)], ids=["happened", "not happened"])
async def test_a_crashed_write_runs_again_only_if_its_hook_says_that_it_did_not_happen(
    runtime, stall, starts
):
    await runtime.start()
    run = await crash_during(runtime, "charge", stall=stall)

    assert await runtime.output(run) == '["it done"]'
    assert (runtime.count("start", "it"), runtime.count("reconcile", "it"), runtime.effects()) == (
        starts,
        1,
        ["it"],
    )
    await runtime.until_clean()


async def test_a_write_that_times_out_is_reconciled_and_never_retried_unasked(runtime):
    await runtime.start()
    made = await runtime.submit(use("charge_briefly", "made", stall="after"))
    unmade = await runtime.submit(use("charge_briefly", "unmade", stall="before"))
    unknown = await runtime.submit(use("send_briefly", "unknown", stall="after"))

    assert await runtime.output(made) == '["made done"]'
    assert "was stopped. It had no effect." in await runtime.output(unmade)
    assert "did not return within 1 s" in (await runtime.decision(unknown)).reason
    assert len(keys_used(runtime)) == 3


async def test_a_write_that_ignores_its_timeout_is_not_reconciled_while_it_runs(runtime):
    await runtime.start()
    run = await runtime.submit(use("charge_stubbornly", "it"))
    await runtime.until_worker(POOL, lambda worker: worker.stuck_for)
    assert runtime.redis.client.scard("triga:slots:default") == 1
    runtime.world.open_gate("it")

    assert await runtime.output(run) == '["it done"]'
    assert runtime.count("reconcile", "it") == 0
    await runtime.until_clean()


@pytest.mark.parametrize("hook", ["none", "raises", "stalls"])
async def test_a_hook_that_gives_no_outcome_leaves_it_to_a_person(runtime, hook):
    await runtime.start()
    run = await runtime.submit(use("charge_briefly", "it", raises="reset", hook=hook))

    assert (await runtime.decision(run)).kind == "unknown_outcome"
    assert (runtime.count("start", "it"), runtime.count("reconcile", "it")) == (1, 1)
    assert not runtime.redis.client.exists("triga:slots:default")


async def test_a_hook_that_dies_with_its_process_is_asked_again(runtime):
    await runtime.start()
    run = await runtime.submit(use("charge", "it", raises="reset", hook="stalls"))
    await runtime.stalled("hook of it")
    await runtime.kill(POOL)
    runtime.world.open_gate("hook of it")

    assert await runtime.output(run) == '["it done"]'
    assert (runtime.count("start", "it"), runtime.count("reconcile", "it")) == (1, 2)
    await runtime.until_clean()


async def test_a_hook_that_keeps_dying_is_given_up_on(runtime):
    await runtime.start()
    run = await runtime.submit(use("charge", "it", raises="reset", hook="stalls"))
    for attempt, queue in enumerate([POOL, POOL, f"{POOL}:alone"], 1):
        await runtime.stalled("hook of it", times=attempt)
        await runtime.kill(queue)

    assert (await runtime.decision(run)).kind == "unknown_outcome"


async def test_a_write_whose_error_leaves_doubt_is_unknown_and_any_other_error_is_its_result(runtime):
    await runtime.start()
    for error in ("timeout", "reset", "httpx", "subprocess", "group"):
        assert (
            await runtime.decision(await runtime.submit(use("send", error, raises=error)))
        ).tool == "send", error
    for error in ("refused", "value", "tool"):
        assert "done" not in await runtime.output(await runtime.submit(use("send", error, raises=error)))
    assert "TimeoutError" in await runtime.output(await runtime.submit(use("look", "read", raises="timeout")))
    assert len(keys_used(runtime)) == 9


async def test_a_write_whose_result_cannot_be_stored_is_not_in_doubt(runtime):
    await runtime.start()
    (runtime.folder / "values").touch()  # where a folder should be
    run = await runtime.submit(use("send", "it", size=100_000))

    assert "send ran, but its result could not be stored" in await runtime.output(run)
    await runtime.until_clean()


async def test_the_answer_happened_gives_the_model_the_persons_value(runtime):
    await runtime.start()
    run = await crash_during(runtime, "send", stall="after")
    decision = await runtime.decision(run)
    assert (await runtime.service.get(run)).status == "waiting"
    assert (decision.tool, decision.args["name"]) == ("send", "it")
    assert [decision.idempotency_key] == keys_used(runtime)
    assert (await list_decisions(runtime.service, None, 10)).items == [decision]
    assert not any(worker.holds for worker in await runtime.workers())

    with pytest.raises(RequestError, match="happened, retry, fail"):
        await decide(runtime.service, decision.id, "approve", None)
    await decide(runtime.service, decision.id, "happened", {"receipts": []})
    with pytest.raises(Conflict, match="happened"):
        await decide(runtime.service, decision.id, "retry", None)

    assert await runtime.output(run) == '[{"receipts": []}]'
    assert runtime.count("start", "it") == 1
    await runtime.until_clean()


async def test_the_answer_retry_runs_the_write_again_even_after_a_restart(runtime):
    await runtime.start()
    run = await crash_during(runtime, "send", stall="before")
    decision = await runtime.decision(run)
    runtime.redis.kill()
    runtime.redis.start()
    await decide(runtime.service, decision.id, "retry", None)

    assert await runtime.output(run) == '["it done"]'
    assert keys_used(runtime) == [decision.idempotency_key] * 2
    assert runtime.effects() == ["it"]
    await runtime.until_clean()


async def test_the_answer_fail_fails_the_run_before_its_next_write(runtime):
    await runtime.start()
    run = await runtime.submit([use("send", "it", raises="timeout"), use("send", "next")])
    await decide(runtime.service, (await runtime.decision(run)).id, "fail", None)

    ended = await runtime.ended(run)
    assert (ended.status, ended.error.code) == ("failed", "unknown_outcome")
    await runtime.until_clean()
    assert runtime.effects() == ["it"]


async def test_a_decision_that_nobody_answers_fails_the_run(runtime):
    await runtime.start(decision_expiry=0.2)
    ended = await runtime.ended(await runtime.submit(use("send", "it", raises="timeout")))

    assert (ended.status, ended.error.code) == ("failed", "unknown_outcome")
    assert "nobody decided in time" in ended.error.message
    await runtime.until_clean()


async def test_a_cancelled_write_stays_unknown_and_its_decision_outlives_the_run(runtime):
    await runtime.start()
    run = await runtime.submit(use("send", "it", stall="after"))
    await runtime.stalled("it")
    await runtime.service.cancel(run)
    decision = await runtime.decision(run)
    await runtime.store.archiver.archive_settled(0)

    assert (await runtime.service.get(run)).status == "cancelled"
    assert (await list_decisions(runtime.service, None, 10)).items == [decision]
    with pytest.raises(RequestError, match="happened, fail"):
        await decide(runtime.service, decision.id, "retry", None)
    await decide(runtime.service, decision.id, "happened", "found it")
    await runtime.until_clean()
    assert (await runtime.service.get(run)).status == "cancelled"
    assert [event.data["result"] for event in await runtime.events(run, "tool.settled")] == ["found it"]


@pytest.mark.parametrize(("stall", "effects"), [("after", ["it"]), ("before", [])])
async def test_a_cancelled_write_is_reconciled_and_not_run_again(runtime, stall, effects):
    await runtime.start()
    run = await runtime.submit(use("charge", "it", stall=stall))
    await runtime.stalled("it")
    await runtime.service.cancel(run)
    await async_wait_until(lambda: runtime.count("reconcile", "it"))
    await runtime.until_clean()

    (settled,) = await runtime.events(run, "tool.settled")
    assert settled.data.get("result") == ("it done" if effects else None)
    assert (runtime.count("start", "it"), runtime.effects()) == (1, effects)


async def test_an_answer_to_no_decision_stores_nothing(runtime):
    await runtime.start(with_workers=False)
    with pytest.raises(NotFound):
        await decide(runtime.service, "no-such-run.1", "happened", "." * 100_000)
    assert not (runtime.folder / "values").exists()
