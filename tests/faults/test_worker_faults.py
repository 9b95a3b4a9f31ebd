"""Workers that die, freeze, drain or fill up."""

import os
import signal

import pytest
from support.apps.fault_app import delegate, think, use
from support.forked_runtime import POOL, until

from triga.utils.processes import birth_of


async def test_a_tool_far_longer_than_a_lease_is_dispatched_once(rig):
    await rig.start(lease=1)
    run = await rig.submit(use("look", "slow", stall="before"))
    await rig.stalled("slow")
    await rig.let_pass(5)
    rig.world.open_gate("slow")

    assert await rig.output(run) == '["slow done"]'
    assert rig.count("start", "slow") == len(await rig.events(run, "task.started")) == 1


@pytest.mark.parametrize("victims", [["execute"], [POOL], ["execute", POOL]])
async def test_after_two_of_three_writes_and_a_death_only_the_third_runs(rig, victims):
    await rig.start()
    run = await rig.submit(
        [use("send", "first"), use("charge", "second", stall="after"), use("send", "third")]
    )
    await rig.stalled("second")
    for queue in victims:
        await rig.gone(await rig.kill(queue))
    rig.world.open_gate("second")

    assert await rig.output(run) == '["first done", "second done", "third done"]'
    assert [entry["name"] for entry in rig.ledger.find(what="start")] == ["first", "second", "third"]
    assert len(rig.ledger.find(what="ask", turn=1)) == 1
    await rig.until_clean()


@pytest.mark.parametrize("last_words", [[use("send", "mail")], []], ids=["a call", "an answer"])
async def test_nothing_counts_that_a_stale_worker_does(rig, last_words):
    await rig.start(lease=2, proxied=["execute"])
    run = await rig.submit([think("reply"), *last_words])
    await rig.stalled("reply")
    stale, sent = await rig.signal("execute", signal.SIGSTOP), []

    def is_its_inbox(request):
        sent.append(request)
        return b"XREAD" in request and stale.id.encode() in request

    # It wakes deaf to the notice to drop its task, so that only the fence stands in its way.
    rig.proxies["execute"].refuses = is_its_inbox
    rig.proxies["execute"].cut()
    await rig.stalled("reply", times=2)
    before = await rig.store.reader.journal(run)
    rig.world.open_gate(f"reply for {stale.pid}")
    os.kill(stale.pid, signal.SIGCONT)
    await rig.gone(stale)

    assert any(b"model.replied" in request for request in sent)
    assert await rig.store.reader.journal(run) == before
    rig.world.open_gate("reply")
    assert await rig.output(run) == ('["mail done"]' if last_words else "[]")
    assert rig.effects() == ["mail"] * len(last_words)
    await rig.until_clean()


async def test_a_frozen_pool_actor_is_killed_before_its_write_is_handed_on(rig):
    await rig.start(lease=1)
    run = await rig.submit(use("charge", "bill", stall="before"))
    await rig.stalled("bill")
    frozen = await rig.signal(POOL, signal.SIGSTOP)
    await until(lambda: rig.count("reconcile", "bill"))
    assert not birth_of(frozen.pid)
    rig.world.open_gate("bill")

    assert await rig.output(run) == '["bill done"]'
    assert rig.effects() == ["bill"]
    await rig.until_clean()


async def test_a_draining_executor_takes_nothing_new_and_strands_nothing(rig):
    await rig.start()
    thinking = await rig.submit([think("reply"), use("send", "letter")])
    calling = await rig.submit(use("send", "parcel", stall="after"))
    await rig.stalled("reply")
    await rig.stalled("parcel")
    leaver = await rig.signal("execute", signal.SIGTERM)
    await until(lambda: rig.events(calling, "task.parked"))
    late = await rig.submit(use("send", "card"))
    await rig.let_pass(1.2)  # its poll
    assert (await rig.service.get(late)).status == "queued"

    rig.world.open_gate("reply")
    await rig.gone(leaver)
    rig.world.open_gate("parcel")
    for run in (thinking, calling, late):
        await rig.output(run)
    assert sorted(rig.effects()) == ["card", "letter", "parcel"]
    assert len(rig.ledger.find(what="ask", turn=1)) == 3
    await rig.until_clean()


async def test_a_draining_pool_actor_finishes_its_write_and_starts_no_other(rig):
    await rig.start()
    run = await rig.submit([use("send", "first", stall="before"), use("send", "second")])
    await rig.stalled("first")
    leaver = await rig.signal(POOL, signal.SIGTERM)
    await rig.until_worker(POOL, lambda worker: not worker.consuming)
    rig.world.open_gate("first")

    assert await rig.output(run) == '["first done", "second done"]'
    by_leaver = [event.data["worker"] == leaver.id for event in await rig.events(run, "tool.started")]
    assert by_leaver == [True, False]
    await rig.until_clean()


async def test_a_drain_whose_grace_is_cut_short_reconciles_the_write_that_it_stopped(rig):
    await rig.start()
    run = await rig.submit(use("charge", "bill", stall="after"))
    await rig.stalled("bill")
    await rig.signal(POOL, signal.SIGTERM)
    await rig.until_worker(POOL, lambda worker: not worker.consuming)
    await rig.signal(POOL, signal.SIGINT)

    assert await rig.output(run) == '["bill done"]'
    assert (rig.count("start", "bill"), rig.count("reconcile", "bill")) == (1, 1)
    await rig.until_clean()


async def test_parents_that_fill_every_worker_do_not_starve_their_children(rig):
    await rig.start(capacity=2)
    children = [delegate(use("send", f"{n}")) for n in range(2)]
    runs = [await rig.submit([think("full"), *children]) for _ in range(6)]
    await rig.stalled("full", times=2)
    assert [worker.holds for worker in await rig.workers("execute")] == [2]
    rig.world.open_gate("full")

    for run in runs:
        await rig.output(run)
    assert sorted(rig.effects()) == ["0"] * 6 + ["1"] * 6
    await rig.until_clean()


async def test_a_dead_actors_slots_are_freed_and_the_limit_holds_for_its_successor(rig):
    await rig.start()
    run = await rig.submit([use("look", "page", stall="before")] * 12)
    await rig.stalled("page", times=8)
    await rig.kill(POOL)
    await rig.stalled("page", times=16)
    assert [(worker.holds, worker.capacity) for worker in await rig.workers(POOL)] == [(8, 8)]
    assert rig.redis.client.scard("triga:slots:default") == 8
    rig.world.open_gate("page")

    await rig.output(run)
    assert rig.count("start", "page") == 8 + 12
    await rig.until_clean()


async def test_a_hundred_turns_store_bytes_in_proportion_to_their_messages(rig):
    await rig.start()

    async def bytes_stored(turns):
        gate = f"end of {turns}"
        run = await rig.submit(*[use("look", "page", size=2000)] * turns, think(gate))
        await rig.stalled(gate)
        redis = rig.redis.client
        journal = sum(len(fields["event"]) for _, fields in redis.xrange(f"triga:journal:{run}"))
        return journal + sum(map(len, redis.hvals(f"triga:run:{run}")))

    short, long = await bytes_stored(25), await bytes_stored(100)
    assert 100 * 2000 < long < 2 * 100 * 2000
    assert long < 4.1 * short
    assert not (rig.folder / "values").exists()
