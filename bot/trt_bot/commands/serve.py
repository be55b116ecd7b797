"""``trtbot serve``: the bot."""

import click


@click.command()
def serve() -> None:
    """Run the bot. Its settings are TRTBOT_* variables, and what `trtbot setup` saved."""
    from trt_bot.context import Bot
    from trt_bot.server import Server
    from trt_bot.settings import Settings
    from trt_ci import logs

    settings = Settings.load()
    bot = Bot(settings)
    logs.configure("trt_bot", settings.secrets())
    bot.database.migrate()
    # The worker must not share a connection with this process.
    bot.database.engine.dispose()
    Server(bot).run()
