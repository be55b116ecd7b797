"""The runner's handle on the process that does a job."""

import contextlib
import os
import sys
from collections.abc import Sequence

from pydantic import ValidationError

from trt_runner.agent import job
from trt_runner.agent.folders import RunnerFolders
from trt_runner.isolation.sandbox import Command, Isolation, start


class JobProcess:
    """Starts at once, in a fresh folder, and waits for the spec of one job."""

    def __init__(
        self, folders: RunnerFolders, env: dict[str, str], withheld: Sequence[str] = ()
    ) -> None:
        """It inherits none of the ``withheld`` variables."""
        self.withheld = withheld
        with contextlib.ExitStack() as stack:
            self._folder = stack.enter_context(folders.job_folder())
            (self._folder / "tmp").mkdir()
            env = env | {"TMPDIR": str(self._folder / "tmp")}
            theirs, ours = os.pipe()
            self._spec = stack.enter_context(os.fdopen(ours, "wb"))
            argv = [sys.executable, "-P", "-m", job.__name__, str(theirs)]
            if unset := [f"--unset={name}" for name in withheld if name not in env]:
                argv = ["/usr/bin/env", *unset, *argv]
            try:
                self._child = start(Command(argv, self._folder, env), Isolation(), [theirs])
            finally:
                os.close(theirs)
            stack.callback(self._child.kill)
            self._cleanup = stack.pop_all()
        self._log = ""

    def begin(self, spec: job.JobSpec) -> None:
        with contextlib.suppress(BrokenPipeError), self._spec:  # The verdict reports a death.
            self._spec.write(spec.model_dump_json().encode())

    def ended(self, within: float = 0) -> bool:
        return self._child.wait(within) is not None

    def kill(self) -> None:
        self._child.kill()

    def log(self) -> str:
        self._log += self._child.take_output()
        return self._log

    def verdict(self) -> job.Verdict:
        status = self._child.poll()
        if status == 0:
            try:
                written = (self._folder / job.VERDICT_FILE).read_bytes()
                return job.Verdict.model_validate_json(written)
            except (OSError, ValidationError) as error:
                return job.Verdict(error=f"The check's report cannot be read: {error}")
        last_words = self.log().strip().rpartition("\n")[2][:500]
        how = f"by signal {-status}" if status and status < 0 else f"with status {status}"
        return job.Verdict(
            error=f"The check ended {how} before it had a result. Its last line: {last_words}"
        )

    def close(self) -> None:
        """Kills the process, and removes its folder."""
        self._cleanup.close()
