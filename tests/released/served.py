"""``trtbot serve`` as a process, and a runner's requests to it."""

import contextlib
import os
import subprocess
import time

import requests

from tests.support.programs import TRTBOT
from tests.support.services import free_port
from trt_ci.protocol.version import HEADER, PROTOCOL

OPERATOR_TOKEN = "operator-secret"


def own_environment(**variables):
    """None of the developer's settings, which may name a database that is in use."""
    inherited = {k: v for k, v in os.environ.items() if not k.startswith("TRTBOT_")}
    return inherited | {f"TRTBOT_{name.upper()}": str(value) for name, value in variables.items()}


class ServedBot:
    def __init__(self, github, folder, **settings):
        address = f"127.0.0.1:{free_port()}"
        self.github, self.folder, self.url = github, folder, f"http://{address}"
        self.token = None
        self._http = requests.Session()
        self._http.trust_env = False
        # Gunicorn closes an idle connection after two seconds, perhaps just as it is used again.
        self._http.headers["Connection"] = "close"
        self._environment = own_environment(
            app_id=github.app.id,
            private_key=github.app.private_key,
            webhook_secret=github.app.webhook_secret,
            public_url=self.url,
            github_api_url=github.api_url,
            bind=address,
            data_dir=folder,
            operator_token=OPERATOR_TOKEN,
            lease_seconds=3600,
            **settings,
        )
        github.webhooks.url = f"{self.url}/webhook"

    def __enter__(self):
        with (self.folder / "bot.log").open("w") as log:
            self._process = subprocess.Popen([TRTBOT, "serve"], env=self._environment, stderr=log)
        try:
            self.wait_for(self._ready)
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        self._http.close()
        self._process.terminate()
        self._process.wait()

    def _ready(self):
        with contextlib.suppress(requests.ConnectionError):
            return self.get("/readyz").ok

    def wait_for(self, condition):
        deadline = time.monotonic() + 60
        while not (found := condition()):
            alive = self._process.poll() is None and time.monotonic() < deadline
            assert alive, (self.folder / "bot.log").read_text()
            time.sleep(0.05)
        return found

    def command(self, *arguments):
        return subprocess.check_output([TRTBOT, *arguments], env=self._environment, text=True)

    def get(self, path, token=None):
        headers = {"Authorization": f"Bearer {token}"} if token else {}
        return self._http.get(self.url + path, headers=headers, timeout=60)

    def post(self, path, body, *, released=False):
        """A ``released`` runner sends no protocol number."""
        headers = {"Authorization": f"Bearer {self.token}"}
        headers |= {} if released else {HEADER: str(PROTOCOL)}
        return self._http.post(self.url + path, json=body, headers=headers, timeout=60)

    def call(self, job, verb, body, *, released=False):
        return self.post(f"/api/v1/jobs/{job}/{verb}", body, released=released)

    def claim(self, job):
        answer = self.call(job, "claim", {"runner": "upgraded"})
        assert answer.status_code == 200, answer.text
        return answer.json()


def addressed(upload, attempt, **report):
    """A saved upload, for another attempt and commit."""
    return upload | {"attempt": attempt, "report": upload["report"] and upload["report"] | report}
