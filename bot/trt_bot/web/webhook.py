"""The door: verify, store, answer. GitHub is called only afterwards, by the background loops."""

import hmac
import logging
from typing import NoReturn

from flask import Blueprint, abort, request
from pydantic import ValidationError

from trt_bot import events, metrics, notices
from trt_bot.context import Bot
from trt_bot.notices import Trouble
from trt_bot.web.errors import first_error, read_body

log = logging.getLogger(__name__)

MAX_BODY_BYTES = 25 * 1024 * 1024


def signature_matches(secret: bytes, body: bytes, signature: str) -> bool:
    expected = "sha256=" + hmac.digest(secret, body, "sha256").hex()
    return hmac.compare_digest(expected.encode(), signature.encode())


def routes(bot: Bot) -> Blueprint:
    blueprint = Blueprint("webhook", __name__)
    secret = bot.settings.webhook_secret.get_secret_value().encode()
    allowed = bot.settings.allowed_accounts

    @blueprint.post("/webhook")
    def receive() -> tuple[str, int]:
        body = read_body(MAX_BODY_BYTES)
        if not signature_matches(secret, body, request.headers.get("X-Hub-Signature-256", "")):
            _reject(bot, 401, "The signature does not match the bot's webhook secret.")
        guid = request.headers.get("X-GitHub-Delivery", "")
        if not 0 < len(guid) <= 100:
            _reject(bot, 400, "X-GitHub-Delivery must hold the delivery's id.")
        try:
            event = events.from_webhook(request.headers.get("X-GitHub-Event", ""), body)
        except ValidationError as error:
            _reject(bot, 400, first_error(error))
        if event and allowed and event.account not in allowed:
            log.warning("Not in TRTBOT_ALLOWED_ACCOUNTS", extra={"account": event.account})
            notices.record(bot, Trouble.ACCOUNT_IGNORED, event.account)
            event = None
        if not event:
            metrics.WEBHOOKS.labels("ignored").inc()
            return "ignored\n", 202
        bot.inbox.store(guid, event.model_dump_json(), bot.now())
        bot.wake.deliveries.set()
        metrics.WEBHOOKS.labels("stored").inc()
        return "stored\n", 202

    return blueprint


def _reject(bot: Bot, status: int, reason: str) -> NoReturn:
    metrics.WEBHOOKS.labels("refused").inc()
    log.warning("Rejected a webhook: %s", reason, extra={"from": request.remote_addr})
    notices.record(bot, Trouble.WEBHOOK_REJECTED, reason)
    abort(status, reason)
