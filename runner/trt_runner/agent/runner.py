"""The life of a job on a runner: claim, check with heartbeats, upload, tidy."""

import errno
import logging
import os
import random
import time
from collections.abc import Sequence

from trt_ci.protocol.messages import MAX_LOG_CHARACTERS, Assignment, Upload
from trt_runner.agent import trust
from trt_runner.agent.client import BotClient, RejectedError
from trt_runner.agent.folders import RunnerFolders
from trt_runner.agent.job import JobProcess, JobSpec, Verdict
from trt_runner.agent.settings import GIB, Settings
from trt_runner.isolation.sandbox import sandbox_problem
from trt_runner.isolation.sandbox.masking import mask
from trt_runner.isolation.sandbox.report_masking import mask_report

logger = logging.getLogger(__name__)

_MAX_ERROR_CHARACTERS = 4000
_LOOK_SECONDS = 0.5
_QUICK_SEARCH_SECONDS = 2
"""A search that ends so soon is worth no upload and no edit of its own."""
_NO_SPACE = os.strerror(errno.ENOSPC)


class Runner:
    """Does one job at a time, and keeps a process ready for the next."""

    def __init__(self, settings: Settings, folders: RunnerFolders, client: BotClient) -> None:
        self._settings = settings
        self._folders = folders
        self._client = client
        self._sandbox_problem = ""
        # With no sandbox, a repository's code inherits the variables of the job's process.
        self._private = [] if settings.sandbox else trust.private_variables(os.environ)
        self._has_credentials = bool(settings.credentials or self._private)
        if not settings.sandbox:
            logger.warning("Jobs will run with no sandbox, since TRTBOT_SANDBOX is false")
        if settings.unused_credentials:
            logger.warning(settings.unused_credentials)
        self.try_sandbox()
        self._tidy()
        self._process = JobProcess(folders, settings.job_environment(), self._private)

    @property
    def fit(self) -> bool:
        """Whether the sandbox started when it was last tried, or is turned off."""
        return not self._sandbox_problem

    def try_sandbox(self) -> None:
        """Finds out whether the sandbox starts, and tells the log and the bot of a change."""
        problem = (sandbox_problem() or "") if self._settings.sandbox else ""
        if problem and problem != self._sandbox_problem:
            logger.error(
                "This runner takes no job until its sandbox works: %s. To run repositories' code "
                "with no sandbox, set TRTBOT_SANDBOX=false.",
                problem,
            )
        elif self._sandbox_problem and not problem:
            logger.info("The sandbox works now")
        self._sandbox_problem = problem
        self._client.report_sandbox(problem)

    def close(self) -> None:
        self._process.close()

    def take(self, job_id: str) -> None:
        job = self._client.claim(job_id)
        if job is None:
            return
        logger.info("Took job %s: target %s at %s", job_id, job.target_name, job.head_sha[:7])
        distrust = trust.distrust(job, self._settings.trusted_repositories)
        verdict = None
        try:
            verdict = self._rejection(job) or self._check(job_id, job, distrust)
            if verdict is None:
                logger.info("Job %s was cancelled", job_id)
            else:
                self._upload(job_id, job, verdict, distrust)
                logger.info("Finished job %s", job_id)
        finally:
            out_of_space = verdict is not None and _NO_SPACE in (verdict.error or "")
            # The job's folder goes first, since a full disk has no room for the next one's.
            self._process.close()
            self._tidy(empty=out_of_space)
            self._renew(self._process.withheld)
            # A sandbox that has broken since would fail each job that a healthy runner could do.
            if verdict and not (verdict.report and verdict.report.outcome == "passed"):
                self.try_sandbox()

    def _renew(self, withheld: Sequence[str]) -> None:
        self._process.close()
        self._process = JobProcess(self._folders, self._settings.job_environment(), withheld)

    def _tidy(self, *, empty: bool = False) -> None:
        self._folders.tidy(0 if empty else int(self._settings.cache_gb * GIB))

    def _rejection(self, job: Assignment) -> Verdict | None:
        if self._sandbox_problem:
            return Verdict(error=f"The runner's sandbox cannot start: {self._sandbox_problem}.")
        if job.from_fork and not (self._settings.sandbox or self._settings.disposable):
            return Verdict(
                error="This runner does not run code from a fork, since TRTBOT_SANDBOX is off. Its "
                "operator can turn it on or, on a machine that is thrown away after use, set "
                "TRTBOT_DISPOSABLE=true."
            )
        return None

    def _check(self, job_id: str, job: Assignment, distrust: str | None) -> Verdict | None:
        """Runs the job and returns its verdict, or None if the bot cancelled it."""
        trusted = not distrust
        withheld = [] if trusted else self._private
        if self._process.ended() or self._process.withheld != withheld:
            self._renew(withheld)
        with_credentials = trusted and self._has_credentials
        self._process.begin(
            JobSpec(
                assignment=job,
                mirror=self._folders.mirror(job.repository_id),
                cache_dir=self._folders.results(
                    job.repository_id, with_credentials=with_credentials
                ),
                isolation=self._settings.isolation(trusted=trusted),
                rtx_timings=self._settings.rtx_timings,
            )
        )
        verdict = self._await(job_id, job, distrust)
        # Whatever ends a search, the verdict from before it stands.
        if verdict and not verdict.report and (judged := self._process.judged()):
            return Verdict(report=judged.with_search_stopped(verdict.error or ""))
        return verdict

    def _await(self, job_id: str, job: Assignment, distrust: str | None) -> Verdict | None:
        """Sends heartbeats until the process ends, and uploads its verdict if it searches on."""
        process, judged = self._process, None
        deadline, heartbeat = time.monotonic() + job.time_limit_seconds, _next_heartbeat(job)
        while (now := time.monotonic()) < deadline:
            if process.ended(max(0, min(_LOOK_SECONDS, deadline - now, heartbeat - now))):
                return process.verdict()
            if not judged and (judged := process.judged()):
                if process.ended(min(_QUICK_SEARCH_SECONDS, job.heartbeat_seconds)):
                    return process.verdict()
                self._upload(job_id, job, Verdict(report=judged), distrust)
                logger.info("Job %s has its verdict, and searches for a repair", job_id)
            if time.monotonic() >= heartbeat:
                if not self._client.still_wanted(job_id, job.attempt):
                    return None
                heartbeat = _next_heartbeat(job)
        self._process.kill()
        return Verdict(
            error=f"The check was stopped at the time limit of {job.time_limit_seconds:g} s. "
            "Check less in one target, or ask the operator for a longer limit."
        )

    def _secrets_in_reach(self, job: Assignment, *, trusted: bool) -> list[str]:
        """Returns the values that the job may print. Stars for others would confirm a guess."""
        settings = self._settings
        secrets = [job.git_token, settings.runner_token.get_secret_value()]
        secrets += trust.inherited_secrets(os.environ, sandbox=settings.sandbox)
        return secrets + (settings.credentials if trusted or not settings.sandbox else [])

    def _upload(self, job_id: str, job: Assignment, verdict: Verdict, distrust: str | None) -> None:
        secrets = self._secrets_in_reach(job, trusted=not distrust)

        def failure(error: str, log: str) -> Upload:
            error = mask(error, secrets)[:_MAX_ERROR_CHARACTERS]
            return Upload(attempt=job.attempt, error=error, log=log)

        log = mask(self._process.log(), secrets)
        report = verdict.report and mask_report(verdict.report, secrets)
        if distrust and self._has_credentials:
            logger.info("Job %s: %s", job_id, distrust)
            log += f"{distrust}\n"
            report = report and trust.with_reason(report, distrust)
        log = log[-MAX_LOG_CHARACTERS:]
        if report:
            upload = Upload(attempt=job.attempt, report=report, log=log)
        else:
            upload = failure(verdict.error or "The check failed.", log)
            upload = upload.but(invalid_config=verdict.invalid_config)
        try:
            self._client.upload(job_id, upload)
        except RejectedError as rejection:
            logger.error("The result of job %s was rejected: %s", job_id, rejection)
            error = upload.error or f"The check ran, but its report was rejected: {rejection}"
            self._client.upload(job_id, failure(error, log[-_MAX_ERROR_CHARACTERS:]))


def _next_heartbeat(job: Assignment) -> float:
    # The jitter keeps runners that started together from calling together.
    return time.monotonic() + job.heartbeat_seconds * random.uniform(0.7, 1)
