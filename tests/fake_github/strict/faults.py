"""Makes the REST API fail or lag, by plan or by seeded chance."""

import collections
import enum
import random
import re
import threading
import time
from collections.abc import Callable, Hashable
from dataclasses import dataclass


class Rejected(Exception):
    """Becomes an error response in GitHub's form."""

    def __init__(self, status: int, message: str = "Not Found") -> None:
        super().__init__(message)
        self.status = status


class Fault(enum.Enum):
    ERROR = "502, and nothing happens"
    ERROR_AFTER = "502, although the request took effect"
    TIMEOUT = "no answer, and nothing happens"
    TIMEOUT_AFTER = "no answer, although the request took effect"
    SECONDARY_LIMIT = "403 with Retry-After"
    PRIMARY_LIMIT = "429 with X-RateLimit-Reset"

    @property
    def takes_effect(self) -> bool:
        return self in (Fault.ERROR_AFTER, Fault.TIMEOUT_AFTER)


@dataclass
class _Plan:
    fault: Fault
    pattern: str
    times: int


class Faults:
    def __init__(self) -> None:
        self.stall_seconds = 0.0
        """How long a timeout stays silent before it drops the connection."""
        self.retry_after_seconds = 1
        self._plans: list[_Plan] = []
        self._rate = 0.0
        self._random = random.Random(0)
        self._lock = threading.Lock()

    def fail(self, fault: Fault, pattern: str = "", times: int = 1) -> None:
        """Fails the next requests whose "METHOD /path" holds the regular expression."""
        with self._lock:
            self._plans.append(_Plan(fault, pattern, times))

    def at_random(self, rate: float, seed: int) -> None:
        with self._lock:
            self._rate, self._random = rate, random.Random(seed)

    def draw(self, request_line: str) -> Fault | None:
        with self._lock:
            for plan in self._plans:
                if plan.times and re.search(plan.pattern, request_line):
                    plan.times -= 1
                    return plan.fault
            return self._random.choice(list(Fault)) if self._random.random() < self._rate else None


class Lag(enum.Enum):
    """For some seconds after a change, parts of the API can answer as if it had not happened."""

    COMMIT = "a pushed commit is not found"
    BRANCH = "a branch shows its previous tip"
    PULL = "a pull request shows its previous state, or is not found"
    CHECK = "a new check run is not found"
    TOKEN = "a new token has no permissions"
    LOGIN = "a new token is not known"


class Lagging(Rejected):
    """A rejection that is no mistake of the client's."""


class Lags:
    """Used under the fake GitHub's lock."""

    def __init__(self) -> None:
        self.seconds: dict[Lag, float] = {}
        """How long each later change of that kind stays hidden."""
        self.clock: Callable[[], float] = time.time
        self.served: collections.Counter[Lag] = collections.Counter()
        self._hidden_until: dict[tuple[Lag, Hashable], float] = {}
        self._rate = 1.0
        self._staleness = 1.0
        self._random = random.Random(0)

    def at_random(self, rate: float, seconds: float, seed: int) -> None:
        """That share of all changes lags. As with replicas, some reads see one all the same."""
        self.seconds = dict.fromkeys(Lag, seconds)
        self._rate, self._staleness, self._random = rate, 0.7, random.Random(seed)

    def begin(self, lag: Lag, changed: Hashable) -> None:
        if lag in self.seconds and self._random.random() < self._rate:
            self._hidden_until[lag, changed] = self.clock() + self.seconds[lag]

    def hides(self, lag: Lag, changed: Hashable) -> bool:
        behind = self.clock() < self._hidden_until.get((lag, changed), 0)
        if hidden := behind and self._random.random() < self._staleness:
            self.served[lag] += 1
        return hidden

    def deny(self, lag: Lag, changed: Hashable, status: int, message: str = "Not Found") -> None:
        if self.hides(lag, changed):
            raise Lagging(status, message)
