"""`ScriptedModel`: a fake model that gives the replies that a test has scripted."""

from typing import Any

from ..errors import ModelError
from ..runtime.models.prompt import Prompt, as_reply
from ..runtime.schema.messages import Reply, Request, Sight, TextSink, Tokens
from ..utils.threads import call_user_function


class ScriptedModel:
    """Replies from a script, by the task's turn number, so that a resumed task gets the reply that was due.

    A reply is text; a `call(...)` or a list of them; any other value, which is sent as JSON; or a
    function of the `Prompt` that returns one of these. A function at the end of a script repeats.

    Args:
        replies: The script of every task that has none of its own.
        scripts: A script for each agent's name or task's ID, such as `planner=[{"tasks": [...]}]`.
            `summariser` writes the summaries of context strategies. `vision=False` is no script, but makes
            a model that cannot see images.
    """

    name = address = "scripted"
    window = 128_000
    instructions = ""
    max_tokens = None
    rates = None, None
    sight: Sight = "pdfs"

    def __init__(self, *replies: Any, **scripts: Any) -> None:
        if isinstance(scripts.get("vision"), bool):  # any other value is the script of an agent of that name
            self.sight = "pdfs" if scripts.pop("vision") else "text"
        self._default = replies
        self._scripts = {
            name: script if isinstance(script, list | tuple) else [script] for name, script in scripts.items()
        }

    def cost_of(self, tokens: Tokens) -> float:
        return 0

    def check(self) -> None:
        """Does nothing, since a script needs no API key."""

    def connect(self) -> "ScriptedModel":
        return self

    async def probe(self) -> None:
        """Does nothing, since a script is always available."""

    async def aclose(self) -> None:
        """Does nothing, since a script holds no connection."""

    async def complete(self, request: Request, sink: TextSink) -> Reply:
        prompt = Prompt.of(request)
        reply = self._reply_for(prompt)
        return as_reply(
            await call_user_function(reply, prompt) if callable(reply) else reply, self.name, sink
        )

    def _reply_for(self, prompt: Prompt) -> Any:
        script = self._scripts.get(prompt.task) or self._scripts.get(prompt.agent) or self._default
        if prompt.role == "summarise":
            script = self._scripts.get(prompt.agent) or ["(A scripted summary.)"]
        if prompt.turn <= len(script):
            return script[prompt.turn - 1]
        if script and callable(script[-1]):
            return script[-1]
        raise ModelError(
            f"The scripted model has no reply {prompt.turn} for task {prompt.task!r} of {prompt.agent!r}. "
            f"It was last told: {prompt.last:.500}",
            code="script_ended",
        )
