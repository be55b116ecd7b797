"""Prometheus metrics: what this process did, and what the whole fleet has to do."""

from collections.abc import Iterator

from prometheus_client import CollectorRegistry, Counter, Histogram, generate_latest
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector
from sqlalchemy import func, select

from trt_bot.context import Bot
from trt_bot.store.tables import ACTIVE, Delivery, Job, State, Subject

_SECONDS = (1, 5, 15, 60, 300, 900, 3600)

WEBHOOKS = Counter("trtbot_webhooks", "Webhook requests, by outcome", ["outcome"])
GITHUB_RETRIES = Counter("trtbot_github_retries", "Turns put off because GitHub failed")
LEASES_LOST = Counter("trtbot_leases_lost", "Attempts whose runner went silent")
WAIT_SECONDS = Histogram("trtbot_job_wait_seconds", "From queued to claimed", buckets=_SECONDS)
RUN_SECONDS = Histogram("trtbot_job_run_seconds", "From claimed to uploaded", buckets=_SECONDS)


class _Backlog(Collector):
    def __init__(self, bot: Bot) -> None:
        self._bot = bot

    def collect(self) -> Iterator[GaugeMetricFamily]:
        jobs = GaugeMetricFamily("trtbot_jobs", "Unfinished jobs", labels=["state", "label"])
        with self._bot.database.session() as session:
            groups = select(Job.state, Job.label, func.count()).group_by(Job.state, Job.label)
            for state, label, count in session.execute(groups.where(Job.state.in_(ACTIVE))):
                jobs.add_metric([state.value, label or ""], count)
            yield jobs
            for name, meaning, oldest in (
                ("queued_job", "job that no runner has taken", _OLDEST_QUEUED),
                ("delivery", "delivery that is not handled", _OLDEST_DELIVERY),
                ("update", "change that GitHub does not show", select(func.min(Subject.due_at))),
            ):
                since = session.scalar(oldest)
                age = self._bot.now() - since if since else 0
                yield GaugeMetricFamily(
                    f"trtbot_oldest_{name}_seconds", f"The age of the oldest {meaning}", age
                )


_OLDEST_QUEUED = select(func.min(Job.since)).where(Job.state == State.QUEUED)
_OLDEST_DELIVERY = select(func.min(Delivery.received_at)).where(Delivery.handled_at.is_(None))


def exposition(bot: Bot) -> bytes:
    backlog = CollectorRegistry()
    backlog.register(_Backlog(bot))
    return generate_latest() + generate_latest(backlog)
