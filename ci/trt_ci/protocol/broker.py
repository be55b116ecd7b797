"""The Celery set-up that bot and runner share. A message holds a job's id and only wakes a runner.

The bot calls ``announce``. A runner registers a task named ``TASK_NAME``, which takes the job's
id, and consumes ``queues_for(its labels)``.
"""

from collections.abc import Iterable, Sequence

from celery import Celery

from trt_ci.errors import UsageError

TASK_NAME = "trtbot.job"
_SCHEMES = ("sqlite", "redis", "rediss", "amqp", "amqps")
# Redis hands an unacknowledged message out again after this long, so it exceeds any job.
_VISIBILITY_SECONDS = 24 * 3600


def queue_name(label: str | None) -> str:
    """Returns the queue for a ``runs_on``. Every runner takes the jobs that have none."""
    return f"trtbot.label.{label}" if label else "trtbot.any"


def queues_for(labels: Iterable[str]) -> list[str]:
    return [queue_name(label) for label in (*labels, None)]


def most_held(url: str, queues: Sequence[str]) -> int:
    """Returns how many messages a worker that asks for one may be handed at once.

    RabbitMQ 4 counts for each queue, and not for the worker.
    """
    return len(queues) if url.startswith("amqp") else 1


def create_app(url: str) -> Celery:
    """Returns the app for ``sqlite:///FILE`` on one host, or for Redis or RabbitMQ."""
    scheme, separator, _ = url.partition("://")
    if not separator or scheme not in _SCHEMES:
        known = ", ".join(f"{name}://" for name in _SCHEMES)
        raise UsageError(f"TRTBOT_BROKER_URL must start with one of {known}")
    app = Celery("trtbot", broker=url, set_as_current=False, fixups=[])
    app.conf.update(
        accept_content=["json"],
        task_serializer="json",
        task_acks_late=True,
        task_ignore_result=True,
        task_default_queue=queue_name(None),
        worker_prefetch_multiplier=1,
        worker_enable_remote_control=False,
        worker_hijack_root_logger=False,
        broker_connection_retry_on_startup=True,
        broker_connection_max_retries=None,
    )
    if scheme == "sqlite":
        app.conf.broker_transport = "trt_ci.protocol.embedded_broker:Transport"
    elif scheme.startswith("redis"):
        app.conf.broker_transport_options = {
            "visibility_timeout": _VISIBILITY_SECONDS,
            "socket_connect_timeout": 5,
            "socket_timeout": 30,
        }
    return app


def announce(app: Celery, job_id: str, label: str | None) -> None:
    """Wakes one runner that has the label. Raises at once if the broker is down."""
    with app.connection_for_write() as connection:
        connection.ensure_connection(max_retries=0)
        app.send_task(
            TASK_NAME,
            args=[job_id],
            queue=queue_name(label),
            connection=connection,
            retry=False,
            ignore_result=True,
        )
