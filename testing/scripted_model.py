"""`ScriptedModel`: a model that says what a test tells it to."""

from collections.abc import Sequence
from typing import Any

from ..errors import ModelError
from ..runtime.models.prompt import Prompt, as_reply
from ..runtime.schema.messages import Reply, Request, TextSink, Tokens
from ..utils.threads import consult


class ScriptedModel:
    """Every task reads its script from the start, so a resumed task gets the reply that was due.

    A reply is text; a `call(...)` or a list of them; any other value, which is sent as JSON; or a
    function of the `Prompt` that returns one of these. A function at the end of a script repeats.

    Args:
        replies: The script of every task that has none of its own.
        scripts: A script for each agent's name or task's ID, such as `planner=[{"tasks": [...]}]`.
            `summariser` writes the summaries of context strategies.
    """

    name = address = "scripted"
    window = 128_000
    instructions = ""
    max_tokens = None
    rates = None, None

    def __init__(self, *replies: Any, **scripts: Any) -> None:
        self._default = replies
        self._scripts = {
            name: script if isinstance(script, list | tuple) else [script] for name, script in scripts.items()
        }

    def cost_of(self, tokens: Tokens) -> float:
        return 0

    def check(self) -> None:
        """It needs no key."""

    def connect(self) -> "ScriptedModel":
        return self

    async def probe(self) -> None:
        """It is always well."""

    async def aclose(self) -> None:
        """It holds no connection."""

    async def complete(self, request: Request, sink: TextSink) -> Reply:
        prompt = Prompt.of(request)
        said = self._line_for(prompt)
        return as_reply(await consult(said, prompt) if callable(said) else said, self.name, sink)

    def _line_for(self, prompt: Prompt) -> Any:
        script: Sequence[Any] = (
            self._scripts.get(prompt.task) or self._scripts.get(prompt.agent) or self._default
        )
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
