"""A Redis that restarts, is away, is full, or whose connections are cut."""

import pytest
from support.apps.fault_app import TIMEOUT, goal, think, use
from support.forked_runtime import POOL, until

from triga.runtime.store.redis.scripts import script

EVERYONE = ["plan", "execute", "inspect", POOL, "supervisor", "service"]


async def test_an_outage_longer_than_the_lease_costs_no_attempt(rig):
    await rig.start(lease=2)
    thinking = await rig.submit([think("reply"), use("send", "letter")])
    writing = await rig.submit(use("send", "parcel", stall="after"))
    await rig.stalled("reply")
    await rig.stalled("parcel")
    crew = {worker.id for worker in await rig.workers()}

    rig.redis.kill()
    rig.world.open_gate("parcel")
    await rig.let_pass(4)
    rig.redis.start()
    await rig.let_pass(2.5)  # the lease that the reaper waits after a gap
    rig.world.open_gate("reply")

    for run in (thinking, writing):
        await rig.output(run)
        assert len(await rig.events(run, "task.started")) == len(await rig.events(run, "tool.started")) == 1
    assert {worker.id for worker in await rig.workers() if not worker.retired} == crew
    await rig.until_clean()


async def test_a_read_that_ends_during_an_outage_is_not_found_to_be_late(rig):
    await rig.start()
    run = await rig.submit(use("look_briefly", "page", stall="after"))
    await rig.stalled("page")
    rig.redis.kill()
    rig.world.open_gate("page")
    await rig.let_pass(3 * TIMEOUT)
    rig.redis.start()

    assert await rig.output(run) == '["page done"]'


@pytest.mark.parametrize("applied", [False, True], ids=["before the change", "before its reply"])
async def test_redis_restarts_during_recovery(rig, applied):
    await rig.start(proxied=["supervisor"])
    names = [f"bill {n}" for n in range(4)]
    runs = [await rig.submit([think("reply"), use("send", name)]) for name in names[:2]]
    runs += [await rig.submit(use("charge", name, stall="after")) for name in names[2:]]
    await until(lambda: len(rig.ledger.find(what="stall")) == 4)
    restarts = []

    def restart_at_recovery(request, reply=None):
        if (
            script("recover_work").sha.encode() not in request
            or b"NOSCRIPT" in (reply or b"")
            or len(restarts) == 2
        ):
            return False
        restarts.append(request)
        rig.redis.kill()
        rig.redis.start()
        return True

    setattr(rig.proxies["supervisor"], "loses" if applied else "refuses", restart_at_recovery)
    for dead in [await rig.kill("execute"), await rig.kill(POOL)]:
        await rig.gone(dead)
    rig.world.open_gate("reply")

    for run in runs:
        await rig.output(run)
        assert len(await rig.events(run, "task.started")) == 2
    assert len(restarts) == 2
    assert sorted(rig.effects()) == names
    await rig.until_clean()


async def test_a_planned_run_survives_the_loss_of_the_first_reply_to_each_change(rig):
    await rig.start(proxied=EVERYONE)
    spared, lost = [script(name).sha.encode() for name in ("read_workers", "heartbeat")], set()

    def loses(request, reply):
        operation = request.rpartition(b'"op": ')[2]
        if b"EVALSHA" not in request or operation in lost or any(sha in request for sha in spared):
            return False
        if b"NOSCRIPT" in reply:
            return False
        lost.add(operation)
        return True

    for proxy in rig.proxies.values():
        proxy.loses = loses
    run = await rig.submit(entry="office")

    assert await rig.output(run) == "north south record bill tip fee"
    assert sorted(rig.effects()) == ["bill", "fee", "record", "tip"]
    assert len(rig.ledger.find(what="start")) == 6
    assert len(lost) > 40
    await rig.until_clean()


@pytest.mark.parametrize("refused", [b"", b"XREAD", b'"room"'], ids=["all", "its inbox", "its claims"])
async def test_a_worker_whose_connection_is_reset_is_unready_and_then_consumes_again(rig, refused):
    await rig.start(proxied=["execute"])
    http, proxy = await rig.http(), rig.proxies["execute"]
    (worker,) = await rig.workers("execute")

    async def readyz_is(status):
        return (await http.get("/readyz")).status_code == status

    await until(lambda: readyz_is(200))
    proxy.refuses = lambda request: refused in request
    proxy.cut()
    await until(lambda: readyz_is(503))
    run = await rig.submit(use("send", "letter"))
    proxy.mend()

    await until(lambda: readyz_is(200))
    assert await rig.output(run) == '["letter done"]'
    assert [event.data["worker"] for event in await rig.events(run, "task.started")] == [worker.id]


async def test_a_down_store_refuses_goals_and_drops_none_that_it_accepted(rig):
    await rig.start(staffed=False)
    http = await rig.http()
    accepted = await http.post("/v1/runs", json={"goal": goal(use("send", "early"))})
    rig.redis.kill()

    refused = await http.post("/v1/runs", json={"goal": goal(use("send", "late"))})
    assert (refused.status_code, refused.json()["code"]) == (503, "store_unavailable")
    assert (await http.get("/readyz")).status_code == 503
    assert (await http.get("/healthz")).status_code == 200

    rig.redis.start()
    await until(lambda: not rig.store.is_away, "the service to notice, with nobody asking")
    await rig.staff()
    assert await rig.output(accepted.json()["id"]) == '["early done"]'
    await rig.until_clean()
    assert rig.effects() == ["early"]


async def test_a_full_store_refuses_goals_and_ends_all_that_it_accepted(rig):
    await rig.start(staffed=False)
    http, redis = await rig.http(), rig.redis.client
    request = {"goal": goal(use("send", "letter", size=20_000, padding="." * 20_000))}
    accepted = [(await http.post("/v1/runs", json=request)).json()["id"]]
    redis.config_set("maxmemory", redis.info("memory")["used_memory"] + 300_000)
    while (response := await http.post("/v1/runs", json=request)).status_code == 202:
        accepted.append(response.json()["id"])
        assert len(accepted) < 100
    assert (response.status_code, response.json()["code"]) == (503, "store_full")

    redis.config_set("maxmemory", 1)  # so that it is still full for every step of every run
    await rig.staff()
    for run in accepted:
        await rig.output(run)
    await rig.until_clean()
    assert len(rig.effects()) == len(accepted) > 1
