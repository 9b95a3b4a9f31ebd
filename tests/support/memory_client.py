"""An app whose goals are lists of tool calls, and a way to run them as any user."""

import contextlib
import json
import zlib

from triga import Agent, App, Limits, call
from triga.api.service import Service
from triga.control_plane.requests import RunRequest
from triga.runtime.settings import Settings
from triga.stack.local import start_stack
from triga.testing import ScriptedModel
from triga.tools.identity import Identity


def by_words(texts):
    """An embedder for which texts are near if they share words."""
    vectors = [[0.0] * 256 for _ in texts]
    for vector, text in zip(vectors, texts, strict=True):
        for word in text.lower().split():
            vector[zlib.crc32(word.encode()) % 256] += 1
    return vectors


def obey(prompt):
    """Makes the goal's calls, a turn at a time, and answers with their results."""
    turns = json.loads(prompt.text)
    if prompt.turn > len(turns):
        return {"results": prompt.results}
    return [call(tool, **arguments) for tool, arguments in turns[prompt.turn - 1]]


def goal(*turns):
    return json.dumps([turn if isinstance(turn, list) else [turn] for turn in turns])


def remember(fact):
    return "remember", {"fact": fact}


def recall(query, **more):
    return "recall", {"query": query, **more}


def forget(id):
    return "forget", {"id": id}


def app_of(**tools):
    agents = [
        Agent(name, tools=[each], limits=Limits(tool_calls=1000, repeats=1000, failures=1000))
        for name, each in tools.items()
    ]
    return App(*agents, model=ScriptedModel(obey))


class MemoryApp:
    def __init__(self, stack):
        self.client, self.url, self.store, self.call = (
            stack.client(),
            stack.url,
            stack.store,
            stack.thread.call,
        )
        self._service = Service(self.store, stack.blueprint, stack.settings)

    def submit(self, *turns, user="local", tenant="local", **request):
        caller = Identity(user=user, tenant=tenant)
        view = self.call(self._service.acting_for(caller).submit(RunRequest(goal=goal(*turns), **request)))
        return self.client.get(view.id)

    def do(self, *turns, **options):
        return json.loads(self.submit(*turns, **options).wait().output)["results"]


@contextlib.contextmanager
def start_memory_app(app, folder, database=None):
    settings = Settings(data=folder, database=database, redis=None)
    with start_stack(app._blueprint, settings, inline=True) as stack:
        yield MemoryApp(stack)
