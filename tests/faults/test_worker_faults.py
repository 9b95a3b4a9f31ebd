"""Workers that die, freeze, drain or fill up."""

import os
import signal

import pytest
from support.apps.fault_app import delegate, think, use
from support.forked_runtime import POOL
from support.waiting import async_wait_until

from triga.utils.processes import start_time_of


async def test_a_tool_far_longer_than_a_lease_is_dispatched_once(runtime):
    await runtime.start(lease=1)
    run = await runtime.submit(use("look", "slow", stall="before"))
    await runtime.stalled("slow")
    await runtime.let_pass(5)
    runtime.world.open_gate("slow")

    assert await runtime.output(run) == '["slow done"]'
    assert runtime.count("start", "slow") == len(await runtime.events(run, "task.started")) == 1


@pytest.mark.parametrize("victims", [["execute"], [POOL], ["execute", POOL]])
async def test_after_two_of_three_writes_and_a_death_only_the_third_runs(runtime, victims):
    await runtime.start()
    run = await runtime.submit(
        [use("send", "first"), use("charge", "second", stall="after"), use("send", "third")]
    )
    await runtime.stalled("second")
    for queue in victims:
        await runtime.gone(await runtime.kill(queue))
    runtime.world.open_gate("second")

    assert await runtime.output(run) == '["first done", "second done", "third done"]'
    assert [entry["name"] for entry in runtime.ledger.find(what="start")] == ["first", "second", "third"]
    assert len(runtime.ledger.find(what="ask", turn=1)) == 1
    await runtime.until_clean()


@pytest.mark.parametrize("last_words", [[use("send", "mail")], []], ids=["a call", "an answer"])
async def test_nothing_counts_that_a_stale_worker_does(runtime, last_words):
    await runtime.start(lease=2, proxied=["execute"])
    run = await runtime.submit([think("reply"), *last_words])
    await runtime.stalled("reply")
    stale, sent = await runtime.signal("execute", signal.SIGSTOP), []

    def is_its_inbox(request):
        sent.append(request)
        return b"XREAD" in request and stale.id.encode() in request

    # It wakes deaf to the notice to drop its task, so that only the fence stands in its way.
    runtime.proxies["execute"].refuses = is_its_inbox
    runtime.proxies["execute"].cut()
    await runtime.stalled("reply", times=2)
    before = await runtime.store.reader.journal(run)
    runtime.world.open_gate(f"reply for {stale.pid}")
    os.kill(stale.pid, signal.SIGCONT)
    await runtime.gone(stale)

    assert any(b"model.replied" in request for request in sent)
    assert await runtime.store.reader.journal(run) == before
    runtime.world.open_gate("reply")
    assert await runtime.output(run) == ('["mail done"]' if last_words else "[]")
    assert runtime.effects() == ["mail"] * len(last_words)
    await runtime.until_clean()


async def test_a_frozen_pool_actor_is_killed_before_its_write_is_handed_on(runtime):
    await runtime.start(lease=1)
    run = await runtime.submit(use("charge", "bill", stall="before"))
    await runtime.stalled("bill")
    frozen = await runtime.signal(POOL, signal.SIGSTOP)
    await async_wait_until(lambda: runtime.count("reconcile", "bill"))
    assert not start_time_of(frozen.pid)
    runtime.world.open_gate("bill")

    assert await runtime.output(run) == '["bill done"]'
    assert runtime.effects() == ["bill"]
    await runtime.until_clean()


async def test_a_draining_executor_takes_nothing_new_and_strands_nothing(runtime):
    await runtime.start()
    thinking = await runtime.submit([think("reply"), use("send", "letter")])
    calling = await runtime.submit(use("send", "parcel", stall="after"))
    await runtime.stalled("reply")
    await runtime.stalled("parcel")
    leaver = await runtime.signal("execute", signal.SIGTERM)
    await async_wait_until(lambda: runtime.events(calling, "task.parked"))
    late = await runtime.submit(use("send", "card"))
    await runtime.let_pass(1.2)  # its poll
    assert (await runtime.service.get(late)).status == "queued"

    runtime.world.open_gate("reply")
    await runtime.gone(leaver)
    runtime.world.open_gate("parcel")
    for run in (thinking, calling, late):
        await runtime.output(run)
    assert sorted(runtime.effects()) == ["card", "letter", "parcel"]
    assert len(runtime.ledger.find(what="ask", turn=1)) == 3
    await runtime.until_clean()


async def test_a_draining_pool_actor_finishes_its_write_and_starts_no_other(runtime):
    await runtime.start()
    run = await runtime.submit([use("send", "first", stall="before"), use("send", "second")])
    await runtime.stalled("first")
    leaver = await runtime.signal(POOL, signal.SIGTERM)
    await runtime.until_worker(POOL, lambda worker: not worker.consuming)
    runtime.world.open_gate("first")

    assert await runtime.output(run) == '["first done", "second done"]'
    by_leaver = [event.data["worker"] == leaver.id for event in await runtime.events(run, "tool.started")]
    assert by_leaver == [True, False]
    await runtime.until_clean()


async def test_a_drain_whose_grace_is_cut_short_reconciles_the_write_that_it_stopped(runtime):
    await runtime.start()
    run = await runtime.submit(use("charge", "bill", stall="after"))
    await runtime.stalled("bill")
    await runtime.signal(POOL, signal.SIGTERM)
    await runtime.until_worker(POOL, lambda worker: not worker.consuming)
    await runtime.signal(POOL, signal.SIGINT)

    assert await runtime.output(run) == '["bill done"]'
    assert (runtime.count("start", "bill"), runtime.count("reconcile", "bill")) == (1, 1)
    await runtime.until_clean()


async def test_parents_that_fill_every_worker_do_not_starve_their_children(runtime):
    await runtime.start(capacity=2)
    children = [delegate(use("send", f"{n}")) for n in range(2)]
    runs = [await runtime.submit([think("full"), *children]) for _ in range(6)]
    await runtime.stalled("full", times=2)
    assert [worker.holds for worker in await runtime.workers("execute")] == [2]
    runtime.world.open_gate("full")

    for run in runs:
        await runtime.output(run)
    assert sorted(runtime.effects()) == ["0"] * 6 + ["1"] * 6
    await runtime.until_clean()


async def test_a_dead_actors_slots_are_freed_and_the_limit_holds_for_its_successor(runtime):
    await runtime.start()
    run = await runtime.submit([use("look", "page", stall="before")] * 12)
    await runtime.stalled("page", times=8)
    await runtime.kill(POOL)
    await runtime.stalled("page", times=16)
    assert [(worker.holds, worker.capacity) for worker in await runtime.workers(POOL)] == [(8, 8)]
    assert runtime.redis.client.scard("triga:slots:default") == 8
    runtime.world.open_gate("page")

    await runtime.output(run)
    assert runtime.count("start", "page") == 8 + 12
    await runtime.until_clean()


async def test_a_hundred_turns_store_bytes_in_proportion_to_their_messages(runtime):
    await runtime.start()

    async def bytes_stored(turns):
        gate = f"end of {turns}"
        run = await runtime.submit(*[use("look", "page", size=2000)] * turns, think(gate))
        await runtime.stalled(gate)
        redis = runtime.redis.client
        journal = sum(len(fields["event"]) for _, fields in redis.xrange(f"triga:journal:{run}"))
        return journal + sum(map(len, redis.hvals(f"triga:run:{run}")))

    short, long = await bytes_stored(25), await bytes_stored(100)
    assert 100 * 2000 < long < 2 * 100 * 2000
    assert long < 4.1 * short
    assert not (runtime.folder / "values").exists()
