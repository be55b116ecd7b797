"""Reads the operator's ``TRTBOT_*`` variables, for bot and runner alike."""

from collections.abc import Iterable, Mapping
from pathlib import Path

from trt_ci.errors import UsageError


def web_address(url: str) -> str:
    if not url.startswith(("http://", "https://")):
        raise ValueError("must start with https:// or http://")
    return url.rstrip("/")


def given_settings(fields: Iterable[str], environ: Mapping[str, str]) -> dict[str, str]:
    """The value of each ``TRTBOT_<FIELD>`` that is set, or that ``..._FILE`` names a file for."""
    return {field: value for field in fields if (value := _variable(field, environ))}


def _variable(field: str, environ: Mapping[str, str]) -> str:
    name = f"TRTBOT_{field.upper()}"
    if not (path := environ.get(f"{name}_FILE")):
        return environ.get(name, "").strip()
    try:
        return Path(path).read_text().strip()
    except (OSError, UnicodeError) as error:
        raise UsageError(f"Cannot read {name}_FILE: {error}") from None
