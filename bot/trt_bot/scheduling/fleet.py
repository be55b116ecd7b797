"""The runners that the bot has heard from, and which of them could take a job now.

A runner is its token, its name and a random process id, since host names repeat and runners may
share a disk.
"""

from dataclasses import dataclass

from sqlalchemy import select
from sqlalchemy.orm import Session

from trt_bot.context import Bot
from trt_bot.scheduling.searches import HELD_BY_A_RUNNER
from trt_bot.settings import DAY
from trt_bot.store.tables import Job, Runner, RunnerToken
from trt_bot.str_enum import StrEnum
from trt_ci.protocol.messages import Claim
from trt_ci.protocol.version import PROTOCOL, mismatch

CHECK_INS_A_LEASE = 3


class Presence(StrEnum):
    BUSY = "busy"
    IDLE = "idle"
    UNFIT = "takes no job"
    """It reports in, but speaks another protocol or cannot start its sandbox."""
    AWAITED = "not heard yet"
    """The bot or its database has only just come back, so silence means nothing."""
    SILENT = "silent"
    REVOKED = "token revoked"
    STOPPED = "stopped"
    RESTARTED = "restarted"
    """It went silent, and a process with its name and token began afterwards."""


@dataclass(frozen=True)
class Member:
    runner: Runner
    presence: Presence
    allowed: list[str]
    """The labels of its token."""

    @property
    def connected(self) -> bool:
        return self.presence in (Presence.BUSY, Presence.IDLE)

    @property
    def expected(self) -> bool:
        """Whether it takes jobs, for all that the bot can know yet."""
        return self.connected or self.presence == Presence.AWAITED

    @property
    def instance(self) -> str:
        return self.runner.id.removeprefix(f"{self.runner.token_name}/{self.runner.name}")[1:]

    @property
    def labels(self) -> list[str]:
        """The labels that it asks for and its token allows."""
        return [label for label in self.runner.labels if label in self.allowed]

    @property
    def denied(self) -> list[str]:
        return [label for label in self.runner.labels if label not in self.allowed]

    @property
    def mismatch(self) -> str | None:
        """Which of bot and runner to upgrade, if they speak different protocols."""
        return mismatch(bot=PROTOCOL, runner=self.runner.protocol)

    def serves(self, label: str | None) -> bool:
        return not label or label in self.labels


def heard_from(
    bot: Bot, token: RunnerToken, runner: Claim, protocol: int, *, stopped: bool = False
) -> str:
    """Returns the runner's id. The token is part of it, so none can pass for another's."""
    runner_id = f"{token.name}/{runner.runner}" + (f"#{runner.instance}" if runner.instance else "")
    now = bot.now()
    news = {"seen_at": now, "labels": runner.labels, "stopped": stopped}
    news |= {"protocol": protocol, "sandbox_problem": runner.sandbox_problem or None}
    row = bot.database.insert(Runner).values(
        id=runner_id, token_name=token.name, name=runner.runner, started_at=now, **news
    )
    bot.database.write(row.on_conflict_do_update(index_elements=["id"], set_=news))
    return runner_id


def members(bot: Bot, session: Session) -> list[Member]:
    """Returns the runners heard from in the last day, the connected ones first."""
    now = bot.now()
    working = set(session.scalars(select(Job.runner_id).where(HELD_BY_A_RUNNER)))
    rows = session.execute(
        select(Runner, RunnerToken)
        .outerjoin(RunnerToken, RunnerToken.name == Runner.token_name)
        .where(Runner.seen_at > now - DAY)
        .order_by(Runner.started_at)
    ).all()
    last_start = {(runner.token_name, runner.name): runner.started_at for runner, _ in rows}

    def presence(runner: Runner, token: RunnerToken | None) -> Presence:
        if runner.stopped:
            return Presence.STOPPED
        if token is None:
            return Presence.REVOKED
        if runner.seen_at < now - bot.settings.lease_seconds:
            if last_start[runner.token_name, runner.name] > runner.seen_at:
                return Presence.RESTARTED
            return Presence.AWAITED if now < bot.leases_stand_until else Presence.SILENT
        if runner.protocol != PROTOCOL or runner.sandbox_problem:
            return Presence.UNFIT
        return Presence.BUSY if runner.id in working else Presence.IDLE

    found = [
        Member(runner, presence(runner, token), token.labels if token else [])
        for runner, token in rows
    ]
    rank = list(Presence).index
    return sorted(found, key=lambda m: (rank(m.presence), m.runner.name, -m.runner.seen_at))
