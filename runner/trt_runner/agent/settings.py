"""A runner's settings."""

import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated

import psutil
from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    SecretStr,
    ValidationError,
)
from typing_extensions import Self

from trt_ci.config.schema import Label
from trt_ci.errors import UsageError
from trt_ci.variables import AS_WORDS, Place, SharedSettings, Url, complaints, given_settings
from trt_runner.agent.trust import repository_pattern
from trt_runner.isolation.sandbox import Isolation
from trt_runner.workspace.cache import DEFAULT_CACHE_GB, default_cache_dir

GIB = 2**30
_OUTPUT_BYTES = 64 * 2**20


def _token(token: SecretStr) -> SecretStr:
    value = token.get_secret_value()
    if not (value.isascii() and value.isprintable()):
        raise ValueError("must be the one line that `trtbot token create` printed")
    return token


def _one_gpu(name: str) -> str:
    if not re.fullmatch(r"[0-9]+|(GPU|MIG)-[0-9a-f-]+", name):
        raise ValueError("must name one GPU, by the index or UUID that `nvidia-smi -L` shows")
    return name


def _existing(path: Path) -> Path:
    if not path.exists():
        raise ValueError(f"{path} does not exist")
    return path


Repositories = Annotated[list[Annotated[str, AfterValidator(repository_pattern)]], AS_WORDS]
Paths = Annotated[
    list[Annotated[Place, AfterValidator(_existing)]],
    BeforeValidator(lambda text: [path for path in text.split(os.pathsep) if path]),
]


class Settings(SharedSettings):
    runner_token: Annotated[SecretStr, AfterValidator(_token)]
    bot_url: Url = "http://127.0.0.1:8080"
    labels: Annotated[list[Label], AS_WORDS] = []
    device: Annotated[str, AfterValidator(_one_gpu)] | None = None
    cache_dir: Place = Field(default_factory=default_cache_dir, validate_default=True)
    cache_gb: Annotated[float, Field(ge=0)] = DEFAULT_CACHE_GB
    sandbox: bool = True
    """A runner whose sandbox cannot start takes no job, unless this is false."""
    sandbox_network: bool = False
    sandbox_paths: Paths = []
    prepare_network: bool = False
    """Lets the install step and ``prepare`` use the network, and nothing else."""
    secrets: dict[str, SecretStr] = {}
    """For those two, by name. Each is the variable ``TRTBOT_SECRET_<NAME>``."""
    submodule_token: SecretStr | None = None
    trusted_repositories: Repositories = []
    """Those whose own branches get the secrets and the submodule token."""
    disposable: bool = False
    """The machine holds nothing worth stealing and is thrown away: forks run with no sandbox."""
    memory_gb: Annotated[float, Field(gt=0)] | None = None
    """For each export, formatter or worker. Default: three quarters of the machine's."""
    max_processes: Annotated[int, Field(ge=1)] = 4096
    time_limit: Annotated[float, Field(gt=0, lt=1e7)] | None = None
    """Seconds for one step, as for ``trtbot check``. The bot limits the job as a whole."""
    repair_trials: Annotated[int, Field(ge=0, le=999)] | None = None
    """Patches to try for one failing model, as for ``trtbot check``."""
    rtx_timings: bool = False

    @classmethod
    def load(cls, environ: Mapping[str, str] = os.environ) -> Self:
        given = given_settings(cls.model_fields.keys() - {"secrets"}, environ)
        names = {n.removeprefix("TRTBOT_").removesuffix("_FILE") for n in environ}
        secrets = given_settings((n for n in names if n.startswith("SECRET_")), environ)
        if "runner_token" not in given:
            raise UsageError("Set TRTBOT_RUNNER_TOKEN to a token from `trtbot token create NAME`.")
        try:
            return cls.model_validate(
                given | {"secrets": {n.removeprefix("SECRET_"): v for n, v in secrets.items()}}
            )
        except ValidationError as error:
            raise UsageError("\n".join(complaints(error))) from None

    @property
    def credentials(self) -> list[str]:
        """The values that only a trusted repository's jobs get."""
        given = filter(None, [*self.secrets.values(), self.submodule_token])
        return [credential.get_secret_value() for credential in given]

    @property
    def unused_credentials(self) -> str | None:
        """A warning, if there are credentials and no job can get them."""
        if self.trusted_repositories or not self.credentials:
            return None
        return "No job gets this runner's secrets, since TRTBOT_TRUSTED_REPOSITORIES is not set."

    def job_environment(self) -> dict[str, str]:
        """Returns the variables for a job's process, which inherits no other ``TRTBOT_*``."""
        env = {"TRTBOT_TIME_LIMIT": str(self.time_limit)} if self.time_limit else {}
        if self.repair_trials is not None:
            env["TRTBOT_REPAIR_TRIALS"] = str(self.repair_trials)
        if self.device:
            # This order is the one in which nvidia-smi counts.
            env |= {"CUDA_VISIBLE_DEVICES": self.device, "CUDA_DEVICE_ORDER": "PCI_BUS_ID"}
        return env

    def isolation(self, *, trusted: bool) -> Isolation:
        """Returns a job's terms, which hold the credentials only if it is ``trusted``."""
        memory = self.memory_gb * GIB if self.memory_gb else psutil.virtual_memory().total * 0.75
        terms = Isolation(
            sandbox=self.sandbox,
            network=self.sandbox_network,
            readable=self.sandbox_paths,
            hidden=[self.cache_dir, self.data_dir],
            memory_bytes=int(memory),
            processes=self.max_processes,
            output_bytes=_OUTPUT_BYTES,
            prepare_network=self.prepare_network,
            secrets={name: value.get_secret_value() for name, value in self.secrets.items()},
            submodule_token=self.submodule_token.get_secret_value() if self.submodule_token else "",
        )
        return terms if trusted else terms.for_a_fork()
