"""A run that a person moves to the current version. The test plays every worker."""

from support.apps.fault_app import blueprint
from support.forked_runtime import leaked_keys
from support.waiting import async_wait_until

from triga.runtime.schema.commands import NewCall, Progress, TaskResult
from triga.runtime.store.redis.worker_registry import WorkerInfo

OLD, NEW = blueprint.version, "0" * 12


async def join(runtime, queue, version):
    facts = {"capacity": 8, "host": "", "pid": 0, "born": "", "has_alone_queue": True}
    await runtime.store.registry.join(WorkerInfo(id=queue + version, queue=queue, version=version, **facts))
    return queue + version


def write(id):
    return NewCall(id, "clerk", {}, f"key of {id}", blueprint.agents["clerk"].tools["send"], timeout=600)


async def test_no_call_that_was_cleared_under_the_old_version_reaches_the_new_ones_pool(runtime):
    await runtime.start(with_workers=False)
    work, control = runtime.store.work, runtime.store.control
    old_executor, old_pool = await join(runtime, "execute", OLD), await join(runtime, "pool:default", OLD)
    new_executor, new_pool = await join(runtime, "execute", NEW), await join(runtime, "pool:default", NEW)
    run = await runtime.submit()
    (task,) = (await work.claim_tasks(old_executor, 1, 1)).claims
    await work.record_step(task, Progress(), [write("started"), write("queued")])
    await work.start_calls(old_pool, 1, 1, pool="default", concurrency=8)

    await runtime.store.releases.change("start", NEW, body="{}")
    await control.ask_version(run, "Its code is gone.")
    assert await control.decide(run, (await runtime.decision(run)).id, "continue", None, "ann")
    await runtime.store.registry.recover(old_pool, dead=True, blamed=False)
    decision = await runtime.decision(run)
    assert decision.kind == "unknown_outcome"
    assert await control.decide(run, decision.id, "retry", None, "ann")

    assert (await work.start_calls(new_pool, 1, 8, pool="default", concurrency=8)).claims == []
    assert (await work.claim_tasks(old_executor, 2, 8)).claims == []
    (task,) = (await work.claim_tasks(new_executor, 1, 8)).claims
    assert "approval.voided" in [event.type for event in task.conversation]
    await work.record_step(task, Progress(), [write("queued")])
    (call,) = (await work.start_calls(new_pool, 2, 8, pool="default", concurrency=8)).claims
    await work.finish_call(call, "returned", "sent")
    await work.finish_task(task, Progress(), TaskResult(output="done", answers="whole"))
    ended = await runtime.service.get(run)
    assert (ended.status, ended.version, ended.usage.tool_calls) == ("succeeded", NEW, 1)
    await runtime.store.archiver.archive_settled(0)
    await async_wait_until(lambda: not leaked_keys(runtime.redis.client))
