"""A planned run is crashed at each of its fault points in turn, and must end as if nothing had happened."""

from collections import Counter

from support.fault_points import add_points
from support.forked_runtime import until

from triga.runtime.schema.run_state import RunState


class ServiceDied(Exception):
    pass


def die_here():
    raise ServiceDied


async def run_once(rig, key):
    """Returns all that must not depend on a crash."""
    rig.ledger.clear()
    rig.world.points.clear()
    try:
        run_id = await rig.submit(entry="office", key=key)
    except ServiceDied:
        run_id = await rig.submit(entry="office", key=key)
    output = await rig.output(run_id)
    await rig.until_clean()
    events = await rig.store.reader.journal(run_id)
    assert [event.seq for event in events] == list(range(1, len(events) + 1))
    return {
        "output": output,
        "usage": (await rig.service.get(run_id)).usage,
        "effects": sorted(rig.effects()),
        "tasks": {
            task.id: (
                task.status,
                task.output,
                [(call.tool, call.status, call.result) for call in task.calls],
            )
            for task in RunState(events).tasks.values()
        },
    }


async def test_a_crash_at_any_point_changes_neither_the_result_nor_the_ledger(rig, monkeypatch):
    add_points(rig.world, monkeypatch.setattr)
    rig.world.die = die_here  # every other process dies by SIGKILL
    await rig.start(points=True)
    undisturbed = await run_once(rig, "undisturbed")
    points = [entry["point"] for entry in rig.world.points.find()]
    # How many batches the audit takes depends on timing, and only the first is sure to come.
    points = [point for point in points if "trim_audit" not in point or point.endswith("#1")]
    asked = len(rig.ledger.find(what="ask"))

    assert undisturbed["output"] == "north south record bill tip fee"
    assert undisturbed["effects"] == ["bill", "fee", "record", "tip"]
    assert {"pay.helper.2", "plan.2", "inspect.2"} < undisturbed["tasks"].keys()
    kinds = Counter(point.split()[1] for point in points)
    assert kinds.keys() == {
        *("submit", "claim_tasks", "record_step", "finish_task", "start_calls", "effect", "finish_call"),
        *("archive", "forget_runs", "trim_audit"),
    }

    for point in points:
        await rig.until_staffed()
        rig.world.arm(point)
        assert await run_once(rig, point) == undisturbed, point
        await until(lambda: not rig.world.is_armed, f"the crash {point}")
        # Two tasks run at once, and each may lose the one reply that it had not yet recorded.
        assert len(rig.ledger.find(what="ask")) <= asked + 2, point

    assert len((await rig.service.runs(None, None, 1000)).items) == 1 + len(points)
    audited = Counter(row.run_id for row in (await rig.store.audit.search({}, None, 10_000)).items)
    assert list(audited.values()) == [undisturbed["usage"].tool_calls] * (1 + len(points))
    assert (await rig.store.audit.verify()).intact
    print(f"{len(points)} fault points: {dict(kinds)}")
