"""Payloads as the journal holds them: JSON, or a reference to a file of JSON where that is large."""

import asyncio
import contextlib
import hashlib
import json
import logging
import re
from collections.abc import Callable, Iterable, Iterator
from io import BytesIO
from typing import Any, TypeVar

from ...errors import Unavailable
from ...tools.blobs import AWAY, Blobs
from ..redaction.provider_keys import without_keys
from ..schema import events as ev
from ..schema.events import AnyEvent
from .ids import RUN_ID, created_at

log = logging.getLogger(__name__)

E = TypeVar("E", bound=ev.Event)

INLINE_LIMIT = 64 * 1024
_REFERENCE = "$triga:ref"
_NAME = re.compile(rf'"{re.escape(_REFERENCE)}": ?"({RUN_ID.pattern}/[0-9a-f]{{64}})"')


class Payloads:
    def __init__(self, blobs: Blobs) -> None:
        self._blobs = blobs

    async def pack(self, run_id: str, value: Any) -> str:
        text = without_keys(json.dumps(value, ensure_ascii=False, separators=(",", ":")))
        # A value that looks like a reference is stored by reference too, and what is stored there is
        # never searched for more. So neither a model nor a tool can forge one.
        if len(text) <= INLINE_LIMIT and _REFERENCE not in text:
            return text
        content = text.encode(errors="replace")
        name = f"{run_id}/{hashlib.sha256(content).hexdigest()}"
        await _patiently(lambda: self._blobs.write(f"values/{name}", BytesIO(content)))
        return json.dumps({_REFERENCE: name})

    async def unpack(self, text: str) -> Any:
        if _REFERENCE in text:
            return await _patiently(lambda: json.loads(text, object_hook=self._follow))
        return json.loads(text)

    async def event(self, text: str) -> AnyEvent:
        return ev.parse(await self.unpack(text))

    async def events(self, texts: Iterable[str]) -> list[AnyEvent]:
        return [await self.event(text) for text in texts]

    async def event_of(self, kind: type[E], text: str) -> E:
        """Reads an event whose type is known from where it was found."""
        return kind(**await self.unpack(text))

    def with_values(self, texts: Iterable[str]) -> Iterator[str]:
        """Each text, and then the JSON of the values that it refers to, unless those are gone. It blocks."""
        for text in texts:
            yield text
            for name in _NAME.findall(text):
                with contextlib.suppress(FileNotFoundError):
                    yield self._blobs.read(f"values/{name}").decode()

    def remove_behind(self, text: str) -> None:
        for name in _NAME.findall(text):
            self._blobs.remove(f"values/{name}")

    def remove(self, run_id: str) -> None:
        self._blobs.remove(f"values/{run_id}")

    def remove_before(self, timestamp: float) -> None:
        """A value is stored before its change is sent, so a refused goal can leave one behind."""
        for run_id in self._blobs.names_in("values"):
            if RUN_ID.fullmatch(run_id) and created_at(run_id) < timestamp:
                self.remove(run_id)

    def _follow(self, found: dict[str, Any]) -> Any:
        return json.loads(self._blobs.read(f"values/{found[_REFERENCE]}")) if _REFERENCE in found else found


async def _patiently(step: Callable[[], Any]) -> Any:
    """An outage of the file store delays the work, as one of Redis does, and never fails it."""
    while True:
        try:
            return await asyncio.to_thread(step)
        except Unavailable as error:
            if error.code != AWAY:
                raise
            log.warning("%s", error.message)
            await asyncio.sleep(1)
