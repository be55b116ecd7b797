"""A ``trtbot`` command that runs in the background, with its output in a log file."""

import contextlib
import json
import subprocess
import sys
from collections.abc import Mapping
from pathlib import Path

STOP_SECONDS = 5
_SHOWN_LINES = 20


def _readable(line: str) -> str:
    """Most lines of a log are JSON, in which a traceback is hard to read."""
    try:
        entry = json.loads(line)
        return f"{entry['level']}: {entry['message']}\n{entry.get('exception', '')}".strip()
    except (ValueError, TypeError, KeyError):
        return line


class Service:
    def __init__(self, command: str, environment: Mapping[str, str], log: Path) -> None:
        self.command = command
        self.log = log
        self._environment = environment
        self.start()

    def start(self) -> None:
        with self.log.open("ab") as log:
            self._process = subprocess.Popen(
                [sys.executable, "-m", "trt_ci", self.command],
                cwd=self.log.parent,
                env=self._environment,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )
        # Kills the service's process group once its own input closes. That also happens when this
        # process is killed, which no clean-up code here would survive.
        self._guard = subprocess.Popen(
            ["/bin/sh", "-c", f"read -r _; kill -9 -{self._process.pid}"],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )

    @property
    def status(self) -> int | None:
        return self._process.poll()

    def last_words(self) -> str:
        lines = self.log.read_text(encoding="utf-8", errors="replace").splitlines()
        lines = "\n".join(map(_readable, lines[-_SHOWN_LINES:])).splitlines()
        return "\n".join(f"  {line}" for line in lines[-_SHOWN_LINES:])

    def terminate(self) -> None:
        self._process.terminate()

    def stop(self) -> None:
        """Gives it a moment to heed ``terminate``."""
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._process.wait(STOP_SECONDS)
        self.kill()

    def kill(self) -> None:
        if self._guard.returncode is None:
            self._guard.communicate()
        self._process.wait()
