"""What the routes and the background loops of one bot process share."""

import time
from collections.abc import Callable
from dataclasses import dataclass, field
from threading import Event

from trt_bot.github.client import App
from trt_bot.settings import DAY, Settings
from trt_bot.store.database import Database
from trt_bot.store.inbox import Inbox
from trt_bot.store.tables import Job
from trt_ci.protocol import broker


@dataclass(frozen=True)
class Wakeups:
    """Each is set when its loop has new work, which spares the work a wait for the next poll."""

    deliveries: Event = field(default_factory=Event)
    subjects: Event = field(default_factory=Event)
    jobs: Event = field(default_factory=Event)


class Bot:
    def __init__(self, settings: Settings, clock: Callable[[], float] = time.time) -> None:
        self.settings = settings
        self.now = clock
        self.leases_stand_until = clock() + settings.lease_seconds / 2
        """While the bot or its database is down, no heartbeat counts. Runners get time for one."""
        self.last_repository_id = 0
        """Of the subject that this process took last."""
        self.noticed_at: dict[str, float] = {}
        self.github = App(settings, clock)
        self.broker = broker.create_app(settings.broker)
        self.database = Database(settings.database)
        self.database.on_failure(self.spare_leases)
        self.inbox = Inbox(self.database)
        self.wake = Wakeups()

    def spare_leases(self) -> None:
        self.leases_stand_until = self.now() + self.settings.lease_seconds

    def page_url(self, job: Job) -> str | None:
        """Returns the address of the job's report, once a runner has had the job and it is over."""
        if not (job.over and job.attempts):
            return None
        return f"{self.settings.public_url}/reports/{job.page_key}"

    def details_url(self, job: Job) -> str:
        """Returns the check run's link. Without one, GitHub would link to the App's home page."""
        return self.page_url(job) or f"{self.settings.public_url}/reports/{job.page_key}/status"

    def link_expired(self, job: Job) -> bool:
        too_old = self.now() > job.since + self.settings.link_days * DAY
        return job.over and too_old and job.run.subject.repository.private
