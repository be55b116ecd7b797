"""Reads the operator's ``TRTBOT_*`` variables, for bot and runner alike.

Each field is the variable ``TRTBOT_<FIELD>``. ``TRTBOT_<FIELD>_FILE`` names a file that holds the
value instead.
"""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Annotated

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    SecretStr,
    ValidationError,
)

from trt_ci.errors import UsageError


def web_address(url: str) -> str:
    if not url.startswith(("http://", "https://")):
        raise ValueError("must start with https:// or http://")
    return url.rstrip("/")


def _words(value: object) -> object:
    return value.lower().replace(",", " ").split() if isinstance(value, str) else value


Url = Annotated[str, AfterValidator(web_address)]
Place = Annotated[Path, AfterValidator(lambda path: path.expanduser().absolute())]
AS_WORDS = BeforeValidator(_words)
"""Reads a list with commas or spaces between, in lower case."""


class SharedSettings(BaseModel):
    """What a bot and a runner on one host must agree on."""

    model_config = ConfigDict(frozen=True, allow_inf_nan=False)

    data_dir: Place = Field(Path("~/.local/share/trtbot"), validate_default=True)
    broker_url: SecretStr | None = None

    @property
    def broker(self) -> str:
        return self._url_or_file(self.broker_url, "broker.db")

    def _url_or_file(self, url: SecretStr | None, file_name: str) -> str:
        return url.get_secret_value() if url else f"sqlite:///{self.data_dir / file_name}"


def given_settings(fields: Iterable[str], environ: Mapping[str, str]) -> dict[str, str]:
    """Returns the value of each ``TRTBOT_<FIELD>`` that is set, directly or in a file."""
    return {field: value for field in fields if (value := _variable(field, environ))}


def complaints(error: ValidationError) -> list[str]:
    """Returns a line for each wrong variable, without its value, which may be secret."""
    return [
        f"TRTBOT_{str(problem['loc'][0]).upper()}: {problem['msg'].removeprefix('Value error, ')}."
        for problem in error.errors()
        if problem["type"] != "missing"
    ]


def _variable(field: str, environ: Mapping[str, str]) -> str:
    name = f"TRTBOT_{field.upper()}"
    if not (path := environ.get(f"{name}_FILE")):
        return environ.get(name, "").strip()
    try:
        return Path(path).read_text().strip()
    except (OSError, UnicodeError) as error:
        raise UsageError(f"Cannot read {name}_FILE: {error}") from None
