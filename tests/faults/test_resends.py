"""Redis applies a change and the reply is lost. The test plays every worker, and each resend must be idle."""

import json
from pathlib import Path
from types import SimpleNamespace

from support.apps.fault_app import blueprint
from support.forked_runtime import leaked_keys, until

from triga import Model
from triga.runtime.schema.commands import NewCall, NewTask, Progress, Reservation, Spend, TaskResult
from triga.runtime.schema.events import MessageAdded
from triga.runtime.schema.questions import Question
from triga.runtime.schema.runs import TaskSpec
from triga.runtime.store.redis import scripts
from triga.runtime.store.redis.worker_registry import WorkerInfo
from triga.tools.rate import Rate

CHANGES = {
    scripts.script(file.stem).sha: file.stem
    for file in Path(scripts.__file__).with_name("lua").glob("*/*.lua")
    if file.parent.name != "shared"
    if "no-writes" not in file.read_text().partition("\n")[0]
}


def everything_in(redis):
    read = {
        "hash": lambda name: {field: timeless(text) for field, text in redis.hgetall(name).items()},
        "stream": redis.xrange,
        "list": lambda name: redis.lrange(name, 0, -1),
        "zset": lambda name: redis.zrange(name, 0, -1, withscores=True),
        "set": redis.smembers,
        "string": redis.get,
    }
    return {name: read[redis.type(name)](name) for name in redis.keys()}  # noqa: SIM118


def timeless(text):
    """A heartbeat is meant to renew the lease each time."""
    record = json.loads(text) if text.startswith("{") else text
    return record | {"seen": None} if isinstance(record, dict) else record


class ReplyThief:
    """Takes the first reply to each change, and compares all of Redis before and after the resend."""

    def __init__(self, rig):
        self.was_idle = []
        self._redis = rig.redis.client
        self._after_first = {}
        rig.proxies["service"].loses = self._loses

    def _loses(self, request, reply):
        name = next((name for sha, name in CHANGES.items() if sha.encode() in request), None)
        if name is None or b"NOSCRIPT" in reply:
            return False
        if request in self._after_first:
            self.was_idle.append((name, everything_in(self._redis) == self._after_first[request]))
            return False
        self._after_first[request] = everything_in(self._redis)
        return True


async def join(rig, queue):
    facts = {"capacity": 8, "host": "", "pid": 0, "born": "", "has_alone_queue": True}
    await rig.store.registry.join(WorkerInfo(id=queue, queue=queue, version=blueprint.version, **facts))
    assert await rig.store.registry.heartbeat(queue, consuming=True, read_to="0-0")


def said(text):
    return Progress([MessageAdded(data={"text": text})], [Spend("clerk", "scripted")])


def write(id):
    return NewCall(id, "clerk", {}, f"key of {id}", blueprint.agents["clerk"].tools["send"], timeout=600)


async def start_call(rig, number):
    claim = await rig.store.work.start_calls("pool:default", number, 1, pool="default", concurrency=8)
    (ticket,) = claim.claims
    return ticket


async def test_the_resend_of_every_kind_of_change_changes_nothing(rig):
    await rig.start(proxied=["service"], staffed=False)
    thief = ReplyThief(rig)
    work, registry, control = rig.store.work, rig.store.registry, rig.store.control
    await join(rig, "execute")
    await join(rig, "pool:default")

    run = await rig.submit()
    late = await rig.submit(limits={"deadline": 0.001})
    (task,) = (await work.claim_tasks("execute", 1, 1)).claims
    assert await control.pause_or_resume(run, "pause", "ann")
    assert await control.pause_or_resume(run, "resume", "ann")
    assert (
        await work.reserve(task, Reservation("clerk", "m", 5, 5, 5, 5, 5, 0, 0), {"run": {"tokens": 10}}) == 5
    )
    assert await work.record_step(task, said("one"), [write("a"), write("b")])
    first, _ = await start_call(rig, 1), await start_call(rig, 2)
    await work.report_progress(first, "half")
    assert await rig.store.notes.write(first.item, "a", "b", None, most=1) == "done"
    await work.finish_call(first, "returned", "sent")
    await registry.retire("pool:default")
    await registry.recover("pool:default", dead=True, blamed=True)
    assert await control.decide(run, (await rig.decision(run)).id, "happened", "sent too", "ann")
    await registry.fire_timers()
    (task,) = (await work.claim_tasks("execute", 2, 8)).claims
    follower = NewTask(TaskSpec(id="follower", agent="clerk"))
    await work.finish_task(task, said("two"), TaskResult(output="done", tasks=[follower]))
    cancelled = await rig.service.cancel(run)

    assert (cancelled.status, cancelled.usage.model_calls, cancelled.usage.tool_calls) == ("cancelled", 2, 2)
    assert (await rig.service.get(late)).error.code == "deadline_exceeded"
    await rig.store.archiver.archive_settled(0)
    await until(lambda: not leaked_keys(rig.redis.client))

    await rig.store.releases.change("propose", "0" * 12, body="{}")
    await rig.store.releases.scale("executors", (1, 2))
    await rig.submit()
    (wide,) = (await work.claim_tasks("execute", 3, 8)).claims
    fan = {"stage": 1, "prefix": "clerk.", "size": 1, "parallel": 1, "tolerated": 0}
    await work.fan_out(wide, fan, [TaskSpec(id="clerk.1", agent="clerk")])
    await control.ask_version(wide.run_id, "Its code is gone.")
    await rig.store.notes.inherit(wide.run_id, {"a": ("b", None)})
    assert await rig.store.ledgers.claim(f"{wide.item}/a", "clerk", [SimpleNamespace(id="1")])
    asking = await rig.submit(session="chat")
    (asker,) = (t for t in (await work.claim_tasks("execute", 4, 8)).claims if t.run_id == asking)
    question = NewCall("q", "clerk", {}, "key of q", Question("ask_user", "Which?"), timeout=600)
    await work.record_step(asker, Progress(), [question], release=True)
    assert await rig.submit(session="chat") == asking
    await rig.store.attempts.leave(await rig.store.attempts.begin("a request", 0), asking)
    await rig.store.breakers.note_answer("m")
    await rig.store.audit.drain()
    await rig.store.breakers.note("local", "m", "failed")
    await rig.store.breakers.claim_probes(["m"])
    await rig.store.rates.override("tool:send", Rate(1, 1000))
    assert await rig.store.rates.take(Model("compat:m", rate="1/h"), "key", 1) == 0
    await rig.store.alerts.raise_one("schedule", "It was missed.", tenant="local")
    rig.redis.client.zadd("triga:all:webhooks", {"notice": 1})
    await rig.store.webhooks.put_off("notice", await rig.store.now())
    await rig.store.webhooks.remove("notice")
    assert [name for name, was_idle in thief.was_idle if not was_idle] == []
    assert {name for name, _ in thief.was_idle} == set(CHANGES.values())


async def test_a_claim_that_arrives_after_its_successor_takes_nothing(rig):
    await rig.start(staffed=False)
    await join(rig, "execute")
    await rig.store.work.claim_tasks("execute", 2, 8)
    await rig.submit()

    assert (await rig.store.work.claim_tasks("execute", 1, 8)).claims == []
    assert len((await rig.store.work.claim_tasks("execute", 3, 8)).claims) == 1


async def test_the_result_of_an_earlier_attempt_at_a_call_is_not_taken_for_a_later_one(rig):
    await rig.start(staffed=False)
    await join(rig, "execute")
    await join(rig, "pool:default")
    run = await rig.submit()
    (task,) = (await rig.store.work.claim_tasks("execute", 1, 1)).claims
    await rig.store.work.record_step(task, Progress(), [write("a")])
    earlier = await start_call(rig, 1)
    await rig.store.work.finish_call(earlier, "not_happened")
    later = await start_call(rig, 2)

    await rig.store.work.finish_call(earlier, "returned", "stale")
    await rig.store.work.finish_call(later, "returned", "fresh")
    assert [event.data["result"] for event in await rig.events(run, "tool.finished")] == ["fresh"]
