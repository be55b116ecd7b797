"""``trtbot runner``."""

import click


@click.command()
def runner() -> None:
    """Take jobs from the bot and check them.

    SIGTERM lets the current job finish; a second one stops at once. A runner whose sandbox cannot
    start takes no job, and says why.

    \b
    TRTBOT_RUNNER_TOKEN  from `trtbot token create` (required)
    TRTBOT_BOT_URL       default: http://127.0.0.1:8080
    TRTBOT_BROKER_URL    default: that of a bot on this host
    TRTBOT_LABELS        the runs_on labels to serve, such as cpu,l4
    TRTBOT_DEVICE        the GPU to use; run one runner for each

    docs/operations.md has the other settings.
    """
    from trt_ci import logs
    from trt_runner.agent.service import serve
    from trt_runner.agent.settings import Settings

    settings = Settings.load()
    logs.configure("trt_runner", [settings.runner_token.get_secret_value()])
    serve(settings)
