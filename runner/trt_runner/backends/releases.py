"""The releases of standard TensorRT, and which of them a target deploys to."""

import re
from typing import NamedTuple

from typing_extensions import Self

from trt_ci.config.schema import Target


class Release(NamedTuple):
    major: int
    minor: int

    @classmethod
    def of(cls, version: str) -> Self:
        """Reads the start of a version, such as "10.3.0.26" or "11rc1". A missing part is 0."""
        parts = re.match(r"(\d+)?(?:\.(\d+))?", version)
        assert parts
        return cls(*map(int, parts.groups("0")))

    def __str__(self) -> str:
        return f"{self.major}.{self.minor}"

    @property
    def has_int64(self) -> bool:
        """Whether INT64 stays INT64. TensorRT 8 makes it INT32, in bindings too."""
        return self.major > 8

    @property
    def has_strong_typing(self) -> bool:
        return self.major > 8


KNOWN = (
    Release(8, 5),
    Release(8, 6),
    *(Release(10, minor) for minor in range(17)),
    Release(11, 0),
    Release(11, 1),
)
"""The releases that the version rules describe, the oldest first."""


def span(text: str) -> tuple[Release, ...]:
    """Returns the known releases in "8.5", "8.5-10.3" or "10.4-", with both ends included."""
    if not text:
        return ()
    first, dash, last = text.partition("-")
    start = KNOWN.index(Release.of(first))
    if not dash:
        return (KNOWN[start],)
    return KNOWN[start : KNOWN.index(Release.of(last)) + 1 if last else None]


def nearest_known(release: Release) -> Release:
    """Returns the newest known release that is not newer than this one."""
    return max((known for known in KNOWN if known <= release), default=KNOWN[0])


def deployed_release(target: Target) -> Release | None:
    """Returns the release of standard TensorRT that the target names."""
    return Release.of(target.tensorrt) if target.tensorrt else None
