"""The routes that anyone can open: the home page, liveness and readiness."""

from flask import Blueprint, Response, jsonify

from trt_bot import health
from trt_bot.context import Bot
from trt_bot.web.pages import page


def routes(bot: Bot) -> Blueprint:
    blueprint = Blueprint("public", __name__)

    @blueprint.get("/")
    def home() -> Response:
        return page("home.html", has_operator=bot.settings.operator_token is not None)

    @blueprint.get("/healthz")
    def liveness() -> str:
        return "ok\n"

    @blueprint.get("/readyz")
    def readiness() -> tuple[Response, int]:
        # Without a broker, webhooks and results can still be stored, so traffic must go on.
        ready = not health.database_problem(bot)
        return jsonify(database=ready, broker=health.broker_answers(bot)), 200 if ready else 503

    return blueprint
