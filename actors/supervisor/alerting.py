"""Reports each alert at least once, to the log and to the alert webhook."""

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
        self._public_url = settings.public_url

    async def tick(self) -> None:
        while alerts := await self._alerts.undelivered("log", self._public_url):
            for alert in alerts:
                about = f" {alert.link} (trace {alert.trace_id})" if alert.link else ""
                log.warning("Alert for tenant %s: %s%s", alert.tenant, alert.message, about)
            await self._alerts.mark_delivered("log", alerts[-1])


class AlertWebhook:
    """Sends alerts in order, so one that the receiver refuses holds back those after it."""

    every = 0.5

    def __init__(self, alerts: Alerts, settings: Settings) -> None:
        assert settings.alert_webhook and settings.webhook_secret
        self._alerts = alerts
        self._public_url = settings.public_url
        self._webhook_url = str(settings.alert_webhook)
        self._sender = WebhookSender(settings.webhook_key)

    async def tick(self) -> None:
        for alert in await self._alerts.undelivered("webhook", self._public_url):
            if datetime.now(UTC) - alert.at < _GIVE_UP_AFTER:
                await self._sender.send(self._webhook_url, alert.id, alert.model_dump_json())
            await self._alerts.mark_delivered("webhook", alert)
