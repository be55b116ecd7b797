"""Puts the routes together."""

from flask import Flask

from trt_bot.context import Bot
from trt_bot.web import operator, public, reports, runner_api, status, webhook
from trt_bot.web.errors import handle_errors


def create_app(bot: Bot) -> Flask:
    app = Flask(__name__, static_folder=None)
    for module in (webhook, runner_api, public, reports, status, operator):
        app.register_blueprint(module.routes(bot))
    handle_errors(app, bot.settings.public_url)
    return app
