"""A planned run is crashed at each of its fault points in turn, and must end as if nothing had happened."""

from collections import Counter

from support.fault_points import add_points
from support.waiting import async_wait_until

from triga.runtime.schema.run_state import RunState


class ServiceDied(Exception):
    pass


def die_here():
    raise ServiceDied


async def run_once(runtime, key):
    """Returns all that must not depend on a crash."""
    runtime.ledger.clear()
    runtime.world.points.clear()
    try:
        run_id = await runtime.submit(entry="office", key=key)
    except ServiceDied:
        run_id = await runtime.submit(entry="office", key=key)
    output = await runtime.output(run_id)
    await runtime.until_clean()
    events = await runtime.store.reader.journal(run_id)
    assert [event.seq for event in events] == list(range(1, len(events) + 1))
    return {
        "output": output,
        "usage": (await runtime.service.get(run_id)).usage,
        "effects": sorted(runtime.effects()),
        "tasks": {
            task.id: (
                task.status,
                task.output,
                [(call.tool, call.status, call.result) for call in task.calls],
            )
            for task in RunState(events).tasks.values()
        },
    }


async def test_a_crash_at_any_point_changes_neither_the_result_nor_the_ledger(runtime, monkeypatch):
    add_points(runtime.world, monkeypatch.setattr)
    runtime.world.die = die_here  # every other process dies by SIGKILL
    await runtime.start(points=True)
    undisturbed = await run_once(runtime, "undisturbed")
    points = [entry["point"] for entry in runtime.world.points.find()]
    # How many batches the audit takes depends on timing, and only the first is sure to come.
    points = [point for point in points if "trim_audit" not in point or point.endswith("#1")]
    asked = len(runtime.ledger.find(what="ask"))

    assert undisturbed["output"] == "north south record bill tip fee"
    assert undisturbed["effects"] == ["bill", "fee", "record", "tip"]
    assert {"pay.helper.2", "plan.2", "inspect.2"} < undisturbed["tasks"].keys()
    kinds = Counter(point.split()[1] for point in points)
    assert kinds.keys() == {
        *("submit", "claim_tasks", "record_step", "finish_task", "start_calls", "effect", "finish_call"),
        *("archive", "forget_runs", "trim_audit"),
    }

    for point in points:
        await runtime.until_workers_ready()
        runtime.world.arm(point)
        assert await run_once(runtime, point) == undisturbed, point
        await async_wait_until(lambda: not runtime.world.is_armed, what=f"the crash {point}")
        # Two tasks run at once, and each may lose the one reply that it had not yet recorded.
        assert len(runtime.ledger.find(what="ask")) <= asked + 2, point

    assert len((await runtime.service.runs(None, None, 1000)).items) == 1 + len(points)
    audited = Counter(row.run_id for row in (await runtime.store.audit.search({}, None, 10_000)).items)
    assert list(audited.values()) == [undisturbed["usage"].tool_calls] * (1 + len(points))
    assert (await runtime.store.audit.verify()).intact
    print(f"{len(points)} fault points: {dict(kinds)}")
