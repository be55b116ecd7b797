"""Reads the operator's ``TRTBOT_*`` variables, for bot and runner alike."""

from collections.abc import Iterable, Mapping
from pathlib import Path

from pydantic import ValidationError

from trt_ci.errors import UsageError


def web_address(url: str) -> str:
    if not url.startswith(("http://", "https://")):
        raise ValueError("must start with https:// or http://")
    return url.rstrip("/")


def given_settings(fields: Iterable[str], environ: Mapping[str, str]) -> dict[str, str]:
    """The value of each ``TRTBOT_<FIELD>`` that is set, or that ``..._FILE`` names a file for."""
    return {field: value for field in fields if (value := _variable(field, environ))}


def complaints(error: ValidationError) -> list[str]:
    """A line for each variable that is set and wrong. The value is left out: it may be secret."""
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
