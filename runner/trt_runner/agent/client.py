"""Speaks to the bot, and decides for each answer whether it is final or worth another try."""

import contextlib
import logging
import random
import secrets
import time
from collections.abc import Sequence

import requests
from pydantic import ValidationError

from trt_ci.errors import TrtbotError
from trt_ci.protocol.messages import (
    MAX_PROBLEM_CHARACTERS,
    MAX_UPLOAD_BYTES,
    Assignment,
    CheckIn,
    CheckInReply,
    Claim,
    Heartbeat,
    HeartbeatReply,
    Upload,
)
from trt_ci.protocol.version import HEADER, PROTOCOL, mismatch, protocol_in
from trt_ci.results import Record

logger = logging.getLogger(__name__)

# The bot announces an unclaimed job again, whereas a result that is given up must be made anew.
CLAIM_PATIENCE_SECONDS = 20.0
UPLOAD_PATIENCE_SECONDS = 600.0
_LONGEST_PAUSE_SECONDS = 10.0


class UnauthorizedError(TrtbotError):
    """The runner's token is bad or revoked."""


class RejectedError(Exception):
    """The bot will not take this upload, but would take a shorter one that says so."""


def _transient(response: requests.Response | None) -> bool:
    return response is None or response.status_code >= 500 or response.status_code in (408, 429)


def _reason(response: requests.Response | None) -> str:
    if response is None:
        return "no answer"
    return f"HTTP {response.status_code} {response.text.strip()[:1000]}".strip()


def _mismatch(response: requests.Response) -> str | None:
    return mismatch(bot=protocol_in(response.headers.get(HEADER)), runner=PROTOCOL)


class BotClient:
    def __init__(self, url: str, token: str, name: str, labels: Sequence[str] = ()) -> None:
        self._url = url
        self._token = token
        self._identity = Claim(runner=name, instance=secrets.token_hex(8), labels=list(labels))
        self._logged_mismatch: str | None = None

    def report_sandbox(self, problem: str) -> None:
        """Has each later check-in and claim say why the sandbox cannot start, or that it can."""
        self._identity = self._identity.but(sandbox_problem=problem[:MAX_PROBLEM_CHARACTERS])

    def check_in(self, *, stopping: bool = False) -> float | None:
        """Reports in, and returns the seconds until the next time, if the bot answers."""
        body = CheckIn(**self._identity.model_dump(), stopping=stopping).model_dump_json().encode()
        response = self._post("runners/check-in", body, timeout=5)
        if response is not None and response.status_code == 200:
            if (upgrade := _mismatch(response)) and upgrade != self._logged_mismatch:
                logger.error("This runner can do no job. %s", upgrade)
            self._logged_mismatch = upgrade
            with contextlib.suppress(ValidationError):
                return CheckInReply.model_validate_json(response.content).seconds
        return None

    def claim(self, job_id: str) -> Assignment | None:
        """Returns the job's assignment, or None if it is not ours to do."""
        response = self._persist(job_id, "claim", self._identity, CLAIM_PATIENCE_SECONDS)
        if response is None or response.status_code not in (200, 403, 409):
            logger.warning("Could not claim job %s: %s", job_id, _reason(response))
        elif response.status_code == 403:
            logger.error(
                "The token lacks the label of job %s. Remove it from TRTBOT_LABELS, or make a "
                "token that has it.",
                job_id,
            )
        elif response.status_code == 200:
            try:
                if not (upgrade := _mismatch(response)):
                    return Assignment.model_validate_json(response.content)
                # This bot sends no number, and can show a reason only as the job's error.
                logger.error("Cannot do job %s. %s", job_id, upgrade)
                attempt = Heartbeat.model_validate_json(response.content).attempt
                self.upload(job_id, Upload(attempt=attempt, error=upgrade))
            except (ValidationError, RejectedError):  # The first's text would show the git token.
                logger.error("Cannot read job %s. Does TRTBOT_BOT_URL lead to the bot?", job_id)
        return None

    def still_wanted(self, job_id: str, attempt: str) -> bool:
        """Sends a heartbeat. Only the bot's own word ends a job, never its silence."""
        body = Heartbeat(attempt=attempt).model_dump_json().encode()
        response = self._post(f"jobs/{job_id}/heartbeat", body, timeout=10)
        if response is None or response.status_code != 200:
            logger.warning("A heartbeat of job %s failed: %s", job_id, _reason(response))
            return True
        try:
            return not HeartbeatReply.model_validate_json(response.content).cancel
        except ValidationError:
            return True

    def upload(self, job_id: str, upload: Upload) -> None:
        response = self._persist(job_id, "result", upload, UPLOAD_PATIENCE_SECONDS)
        if response is None or _transient(response):
            logger.error("Gave up on the upload of job %s: %s", job_id, _reason(response))
        elif response.status_code == 409:
            logger.info("The result of job %s is no longer wanted", job_id)
        elif response.status_code == 413:
            raise RejectedError("it is larger than the bot, or a proxy before it, accepts")
        elif response.status_code != 204:
            raise RejectedError(_reason(response))

    def _persist(
        self, job_id: str, verb: str, message: Record, patience: float
    ) -> requests.Response | None:
        body = message.model_dump_json().encode()
        if len(body) > MAX_UPLOAD_BYTES:
            raise RejectedError(
                f"it has {len(body) / 2**20:.1f} MiB, above the limit of "
                f"{MAX_UPLOAD_BYTES // 2**20} MiB; check fewer models in one target"
            )
        deadline = time.monotonic() + patience
        pause = 0.2
        while True:
            response = self._post(f"jobs/{job_id}/{verb}", body, timeout=60)
            if not _transient(response) or time.monotonic() >= deadline:
                return response
            if verb == "claim" and response is not None and response.status_code == 503:
                return response  # GitHub is failing the bot, and asking again would add to it.
            time.sleep(pause * random.uniform(0.5, 1))
            pause = min(2 * pause, _LONGEST_PAUSE_SECONDS)

    def _post(self, path: str, body: bytes, timeout: float) -> requests.Response | None:
        try:
            response = requests.post(
                f"{self._url}/api/v1/{path}",
                data=body,
                headers={"Content-Type": "application/json", HEADER: str(PROTOCOL)},
                auth=self._authorize,
                timeout=timeout,
                allow_redirects=False,
            )
        except requests.RequestException as error:
            logger.warning("Cannot reach the bot: %s", error)
            return None
        if response.status_code == 401:
            raise UnauthorizedError(
                "The bot does not accept TRTBOT_RUNNER_TOKEN, which is mistyped or revoked. "
                "Make a new one with `trtbot token create`."
            )
        return response

    def _authorize(self, request: requests.PreparedRequest) -> requests.PreparedRequest:
        # A plain header would lose to an entry in ~/.netrc.
        request.headers["Authorization"] = f"Bearer {self._token}"
        return request
