"""Tells a run's webhook, at least once, that the run has ended or waits."""

import asyncio
import json
from collections import defaultdict
from datetime import timedelta
from urllib.parse import urlsplit

from ...errors import TrigaError
from ...runtime.settings import Settings
from ...runtime.store.redis.webhooks import RunNotice
from ...runtime.store.store import Store
from .webhook_sender import WebhookSender

_AT_ONCE = 100
_SOONEST, _LATEST, _GIVE_UP_AFTER = timedelta(seconds=1), timedelta(hours=1), timedelta(days=1)


class RunWebhooks:
    """Each receiver has room of its own, so that one that is down holds up no other."""

    every = 0.2

    def __init__(self, store: Store, settings: Settings) -> None:
        self._store = store
        self._settings = settings
        self._groups = WebhookSender(settings.webhook_key)
        self._under_way: defaultdict[str, dict[str, asyncio.Task[None]]] = defaultdict(dict)

    async def tick(self) -> None:
        now, webhooks = await self._store.now(), self._store.webhooks
        due = await webhooks.due(now, _AT_ONCE)
        for name, notice in due.items():
            under_way = self._under_way[urlsplit(notice.url).netloc]
            if name not in under_way and len(under_way) < _AT_ONCE:
                under_way[name] = task = asyncio.create_task(self._deliver(name, notice, now - notice.at))
                task.add_done_callback(lambda _, name=name, among=under_way: among.pop(name))
        # Those that were not sent too, or they would stay at the head of the line.
        pauses = {name: min(max(now - notice.at, _SOONEST), _LATEST) for name, notice in due.items()}
        await asyncio.gather(*(webhooks.put_off(name, now + pause) for name, pause in pauses.items()))

    async def _deliver(self, name: str, notice: RunNotice, age: timedelta) -> None:
        try:
            self._settings.check_webhook(notice.url)  # the hosts may have changed since the submit
            await self._groups.send(notice.url, notice.id, self._body(notice))
        except TrigaError as error:
            if age < _GIVE_UP_AFTER:
                return
            about = {"tenant": notice.tenant, "id": notice.run_id, "trace_id": notice.trace_id}
            message = f"A run's webhook was given up after a day. {error.message}"
            await self._store.alerts.raise_one("webhook", message, **about)
        await self._store.webhooks.remove(name)

    def _body(self, notice: RunNotice) -> str:
        """It holds nothing of the run's content, which takes credentials to read."""
        link = f"{self._settings.public_url.rstrip('/')}/v1/runs/{notice.run_id}"
        return json.dumps(
            {
                "type": "run.waiting" if notice.status == "waiting" else "run.finished",
                "timestamp": notice.at.isoformat(),
                "data": notice.model_dump(include={"run_id", "trace_id", "status"}) | {"link": link},
            }
        )
