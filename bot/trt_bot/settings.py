"""The bot's settings. What ``trtbot setup`` saved fills in the variables that are not set."""

import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any

from pydantic import (
    AfterValidator,
    Field,
    SecretStr,
    ValidationError,
)
from typing_extensions import Self

from trt_ci.errors import UsageError
from trt_ci.variables import AS_WORDS, SharedSettings, Url, complaints, given_settings

SAVED_APP = "app.json"
DEFAULT_BIND = "127.0.0.1:8080"
DAY = 24 * 3600


def _host_and_port(address: str) -> str:
    host, _, port = address.rpartition(":")
    if not host or not port.isdecimal() or int(port) > 65535:
        raise ValueError("must be HOST:PORT, such as 0.0.0.0:8080")
    return address


Positive = Annotated[float, Field(gt=0)]


class StoreSettings(SharedSettings):
    """Where the data lives. This is all that ``trtbot token`` needs."""

    database_url: SecretStr | None = None
    """``postgresql://...``. Default: ``trtbot.db`` in the data folder."""

    @property
    def database(self) -> str:
        return self._url_or_file(self.database_url, "trtbot.db")

    @classmethod
    def load(cls, environ: Mapping[str, str] = os.environ) -> Self:
        given = given_settings(cls.model_fields, environ)
        saved = _saved(StoreSettings.model_validate(given).data_dir / SAVED_APP)
        try:
            return cls.model_validate(saved | given)
        except ValidationError as error:
            raise UsageError(_explain(error)) from None


class HostSettings(StoreSettings):
    """Adds where the bot listens. This is all that ``trtbot setup`` needs."""

    bind: Annotated[str, AfterValidator(_host_and_port)] = DEFAULT_BIND


class Settings(HostSettings):
    """The settings of ``trtbot serve``."""

    app_id: int
    private_key: SecretStr
    """The App's key, as PEM."""
    webhook_secret: SecretStr
    public_url: Url
    """Where people and GitHub reach the bot. The webhook is at ``/webhook`` below it."""
    github_api_url: Url = "https://api.github.com"
    allowed_accounts: Annotated[frozenset[str], AS_WORDS] = frozenset()
    """The users and organizations whose repositories are served. Default: all."""
    operator_token: SecretStr | None = None
    """Opens ``/operator`` and ``/metrics``, which are off without it."""
    lease_seconds: Positive = 60
    """How long a silent runner or bot process keeps its work, and a wake-up is trusted."""
    retry_seconds: Positive = 5
    """The first wait after GitHub or the broker fails."""
    github_lag_seconds: Positive = 60
    """How long GitHub's API may deny what has just happened, before the bot believes it."""
    max_attempts: Annotated[int, Field(ge=1)] = 3
    job_timeout_seconds: Positive = 3600
    queue_timeout_seconds: Positive = 6 * 3600
    retention_days: Positive = 30
    link_days: Positive = 7
    """How long the link to a private repository's report works."""

    def secrets(self) -> list[str]:
        return [value.get_secret_value() for _, value in self if isinstance(value, SecretStr)]


def _saved(path: Path) -> dict[str, Any]:
    try:
        return dict(json.loads(path.read_bytes()))
    except FileNotFoundError:
        return {}
    except (OSError, TypeError, ValueError) as error:
        raise UsageError(f"Cannot read {path}: {error}") from None


def _explain(error: ValidationError) -> str:
    lines = complaints(error)
    missing = [f"TRTBOT_{p['loc'][0]}".upper() for p in error.errors() if p["type"] == "missing"]
    if missing:
        lines.append(f"Set {', '.join(missing)}, or run `trtbot setup` to register the App.")
    return "\n".join(lines)
