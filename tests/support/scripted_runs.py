"""Ways to read a run, and to see or hold up what a model is sent."""

import asyncio
import threading
from contextlib import closing

from triga.runtime.schema.messages import Reply
from triga.testing import ScriptedModel

TIMEOUT = 30


def await_event(run, kind, **data):
    with closing(run.events()) as events:
        return next(event for event in events if event.type == kind and data.items() <= event.data.items())


def events_of(run, kind):
    return [event for event in run.events() if event.type == kind]


def tasks_by_id(run):
    return {task.id: task for task in run.tasks()}


def results(prompt):
    """A last reply, which makes the run's output the results of its calls. It suits `output=list`."""
    return {"value": prompt.results}


def task(id, *needs, **options):
    return {"id": id, "agent": "worker", "instruction": f"Do {id}", "needs": list(needs)} | options


class Gate:
    """Holds code on any thread or event loop until the test opens it."""

    def __init__(self):
        self.reached = threading.Event()
        self.cancelled = threading.Event()
        self._open = threading.Event()

    def open(self):
        self._open.set()

    def await_arrival(self):
        assert self.reached.wait(TIMEOUT), "nothing reached the gate"

    async def hold(self, *_):
        self.reached.set()
        try:
            while not self._open.is_set():
                await asyncio.sleep(0.005)
        except asyncio.CancelledError:
            self.cancelled.set()
            raise
        return "through"


class Recorder(ScriptedModel):
    """A scripted model that keeps its requests."""

    def __init__(self, *replies, **scripts):
        super().__init__(*replies, **scripts)
        self.requests = []

    async def complete(self, request, sink):
        self.requests.append(request)
        return await super().complete(request, sink)

    def opening(self, task_id):
        return next(request.messages[0].text for request in self.requests if request.task == task_id)


class Streamer(ScriptedModel):
    """A scripted model that writes one word after another until its gate opens."""

    def __init__(self):
        super().__init__()
        self.gate = Gate()

    async def complete(self, request, sink):
        held, text = asyncio.ensure_future(self.gate.hold()), ""
        try:
            while not held.done():
                sink.write(word := f"word{len(text)} ")
                text += word
                await asyncio.wait([held], timeout=0.02)
        finally:
            held.cancel()
        return Reply(model=self.name, text=text)
