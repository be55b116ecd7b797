"""Puts the routes together, with those that anyone can open: home, liveness and readiness."""

from flask import Flask, Response, jsonify

from trt_bot import health
from trt_bot.context import Bot
from trt_bot.web import operator, reports, runner_api, webhook
from trt_bot.web.errors import handle_errors
from trt_bot.web.pages import page


def create_app(bot: Bot) -> Flask:
    app = Flask(__name__, static_folder=None)
    for module in (webhook, runner_api, reports, operator):
        app.register_blueprint(module.routes(bot))
    handle_errors(app)

    @app.get("/")
    def home() -> Response:
        return page("home.html", has_operator=bot.settings.operator_token is not None)

    @app.get("/healthz")
    def liveness() -> str:
        return "ok\n"

    @app.get("/readyz")
    def readiness() -> tuple[Response, int]:
        # Without a broker, webhooks and results can still be stored, so traffic must go on.
        ready = not health.database_problem(bot)
        return jsonify(database=ready, broker=health.broker_answers(bot)), 200 if ready else 503

    return app
