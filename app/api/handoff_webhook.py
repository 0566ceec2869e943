"""Announces each handoff to RAPPORT_HANDOFF_WEBHOOK_URL, at least once.

The queue is the `handoffs` table, so a delivery survives a restart, and any replica can make it.
It runs in the API process, because a training round occupies the worker for minutes.
"""

import asyncio
import hmac
import html
import json
import logging
import time
from base64 import b64decode, b64encode
from dataclasses import dataclass
from datetime import timedelta
from typing import Any

import httpx2
from sqlalchemy import select, update

from app.settings import WEBHOOK_SECRET_PREFIX, Settings
from app.store import conversations, handoffs
from app.store.columns import get_current_time
from app.store.database import Database
from app.store.tables import Handoff

log = logging.getLogger(__name__)

POLL_INTERVAL_SECONDS = 1.0
TIMEOUT_SECONDS = 10.0
RETRY_DELAYS_SECONDS: tuple[float, ...] = (5, 30, 120, 600, 1800, 3600, 7200, 18_000, 54_000)
LEASE_SECONDS = 60.0  # then an attempt whose process died is repeated
_MAX_SLACK_CHARACTERS = 500  # escaping can quintuple it, and Slack's limit is 3,000


@dataclass(frozen=True)
class _Delivery:
    handoff_id: str
    attempt_count: int
    payload: dict[str, Any]


class HandoffWebhook:
    def __init__(self, settings: Settings, database: Database, signing_key: str) -> None:
        self._settings = settings
        self._database = database
        if settings.handoff_webhook_secret:
            self.secret = settings.handoff_webhook_secret.get_secret_value()
        else:  # derived, since all replicas already share `signing_key`
            key = hmac.digest(signing_key.encode(), b"handoff webhook", "sha256")
            self.secret = WEBHOOK_SECRET_PREFIX + b64encode(key).decode()

    async def run_deliveries(self) -> None:
        """Deliver until cancelled. Return at once if there is no webhook."""
        if self._settings.handoff_webhook_url is None:
            return
        url = str(self._settings.handoff_webhook_url.get_secret_value())
        async with httpx2.AsyncClient(timeout=None) as client:
            while True:
                try:
                    while delivery := await asyncio.to_thread(self._claim_delivery):
                        error_message = await self._post_payload(client, url, delivery)
                        await asyncio.to_thread(self._record_attempt, delivery, error_message)
                except Exception as error:  # the loop must outlive a database outage
                    log.error("The webhook's queue failed: %s", type(error).__name__)
                await asyncio.sleep(POLL_INTERVAL_SECONDS)

    def _claim_delivery(self) -> _Delivery | None:
        query = select(Handoff).where(Handoff.webhook_due_at <= get_current_time())
        query = query.order_by(Handoff.webhook_due_at).limit(1)
        with self._database.read() as session:  # an idle poll takes no write lock
            if session.scalar(query) is None:
                return None
        with self._database.write() as session:
            handoff = session.scalar(query.with_for_update(skip_locked=True))
            if handoff is None:
                return None
            handoff.webhook_due_at = get_current_time() + timedelta(seconds=LEASE_SECONDS)
            handoff.webhook_attempt_count += 1
            turns = conversations.list_turns(
                session, handoff.conversation_id, handoffs.RECENT_TURN_COUNT
            )
            payload = build_payload(handoff, handoffs.find_question(turns), self._settings)
            return _Delivery(handoff.id, handoff.webhook_attempt_count, payload)

    async def _post_payload(
        self, client: httpx2.AsyncClient, url: str, delivery: _Delivery
    ) -> str | None:
        """Return why the attempt failed, or None. It never quotes `url`, which is a credential."""
        body = json.dumps(delivery.payload).encode()
        headers = build_signed_headers(self.secret, delivery.handoff_id, int(time.time()), body)
        try:
            async with (
                asyncio.timeout(TIMEOUT_SECONDS),
                client.stream("POST", url, content=body, headers=headers) as response,
            ):
                return None if response.is_success else f"HTTP {response.status_code}"
        except (httpx2.HTTPError, TimeoutError) as error:
            return type(error).__name__

    def _record_attempt(self, delivery: _Delivery, error_message: str | None) -> None:
        due_at = None
        if error_message:
            log.warning("Webhook attempt %d failed: %s", delivery.attempt_count, error_message)
            if delivery.attempt_count <= len(RETRY_DELAYS_SECONDS):
                delay_seconds = RETRY_DELAYS_SECONDS[delivery.attempt_count - 1]
                due_at = get_current_time() + timedelta(seconds=delay_seconds)
        statement = update(Handoff).where(Handoff.id == delivery.handoff_id)
        statement = statement.where(Handoff.status != "closed")  # closing it cancels the retries
        with self._database.write() as session:
            session.execute(statement.values(webhook_due_at=due_at, webhook_error=error_message))


def build_signed_headers(
    secret: str, message_id: str, timestamp: int, body: bytes
) -> dict[str, str]:
    """Return the headers of the Standard Webhooks specification."""
    key = b64decode(secret.removeprefix(WEBHOOK_SECRET_PREFIX))
    signature = hmac.digest(key, f"{message_id}.{timestamp}.".encode() + body, "sha256")
    return {
        "Content-Type": "application/json",
        "webhook-id": message_id,
        "webhook-timestamp": str(timestamp),
        "webhook-signature": f"v1,{b64encode(signature).decode()}",
    }


def build_payload(handoff: Handoff, question: str, settings: Settings) -> dict[str, Any]:
    """Return a Slack message, with the same fields verbatim in `data` for other receivers.

    The visitor's text is only in `plain_text` blocks, where it can't mention, link or format.
    """
    summary = "A visitor asked for a person."
    if settings.public_url:
        summary += f" {str(settings.public_url).rstrip('/')}/dashboard#handoffs"
    fields = {"question": question, "contact": handoff.contact, "message": handoff.message}
    blocks = [{"type": "section", "text": {"type": "mrkdwn", "text": summary}}]
    blocks += [_build_text_block(name, text) for name, text in fields.items() if text]
    return {
        "text": summary,
        "blocks": blocks,
        "unfurl_links": False,
        "unfurl_media": False,
        "type": "handoff.created",
        "timestamp": handoff.created_at.isoformat(),
        "data": {"id": handoff.id, "conversation_id": handoff.conversation_id, **fields},
    }


def _build_text_block(name: str, text: str) -> dict[str, Any]:
    if len(text) > _MAX_SLACK_CHARACTERS:
        text = text[:_MAX_SLACK_CHARACTERS] + "\u2026"
    line = f"{name.capitalize()}: {html.escape(text, quote=False)}"
    return {"type": "section", "text": {"type": "plain_text", "text": line, "emoji": False}}
