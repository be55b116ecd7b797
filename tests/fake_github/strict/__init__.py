"""The demo's stand-in for GitHub, with GitHub's permissions, limits, lags and failures.

It rejects what GitHub rejects, and also keys that GitHub would silently ignore.
"""

from tests.fake_github.strict.faults import Fault, Lag
from tests.fake_github.strict.server import GitHub

__all__ = ["Fault", "GitHub", "Lag"]
