"""Tells each alert at least once: in the log, and to a webhook."""

import logging
from datetime import UTC, datetime, timedelta

from ...runtime.settings import Settings
from ...runtime.store.redis.alerts import Alerts
from .webhook_sender import WebhookSender

log = logging.getLogger(__name__)

_GIVE_UP_AFTER = timedelta(hours=1)


class AlertLog:
    every = 0.5

    def __init__(self, alerts: Alerts, settings: Settings) -> None:
        self._alerts = alerts
        self._url = settings.public_url

    async def tick(self) -> None:
        while untold := await self._alerts.untold("log", self._url):
            for alert in untold:
                about = f" {alert.link} (trace {alert.trace_id})" if alert.link else ""
                log.warning("Alert for tenant %s: %s%s", alert.tenant, alert.message, about)
            await self._alerts.note_told("log", untold[-1])


class AlertWebhook:
    """An alert that is not taken holds back those after it."""

    every = 0.5

    def __init__(self, alerts: Alerts, settings: Settings) -> None:
        assert settings.alert_webhook and settings.webhook_secret
        self._alerts = alerts
        self._url = settings.public_url
        self._target = str(settings.alert_webhook)
        self._groups = WebhookSender(settings.webhook_key)

    async def tick(self) -> None:
        for alert in await self._alerts.untold("webhook", self._url):
            if datetime.now(UTC) - alert.at < _GIVE_UP_AFTER:
                await self._groups.send(self._target, alert.id, alert.model_dump_json())
            await self._alerts.note_told("webhook", alert)
