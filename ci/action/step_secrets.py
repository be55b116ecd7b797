"""Finds the values in the step's environment that may be secrets, and keeps them out of the cache.

GitHub shows a composite action the variables that the workflow set, in the ``env`` context, but not
which of them came from ``secrets``. So each one counts unless it is known to be harmless.
"""

import contextlib
import json
import os
import re
import shutil
from collections.abc import Iterator
from pathlib import Path

from ruamel.yaml import YAML
from ruamel.yaml.error import YAMLError

from trt_ci.config.file import CONFIG_PATHS
from trt_runner.isolation.sandbox.masking import contains_secret, mask
from trt_runner.workspace.git.program import Git

_FROM_SECRETS = re.compile(r"\$\{\{[^}]*(\bsecrets\b|\bgithub\.token\b)", re.IGNORECASE)
_CREDENTIAL_NAME = re.compile(
    r"(TOKEN|SECRET|PASSWORD|PASSWD|KEY|CREDENTIALS?|(^|_)(PASS|PWD?|PAT|PIN|AUTH))(_|$)",
    re.IGNORECASE,
)
_URL_WITH_USER = re.compile(r"://[^\s/]+@")
_SETTING = re.compile(r"true|false|none|\d{1,3}|v?\d+(\.\d+)+", re.IGNORECASE)
_SHORTEST_UNKNOWN = 8
"""A shorter value, such as ``cpu`` or ``fp16``, counts only if its name or its source says so."""
_BLOCK_BYTES = 16 * 2**20
_OVERLAP_BYTES = 2**20
"""More than a secret has in any encoding: GitHub allows 48 KB."""


def secret_values() -> list[str]:
    """Returns the values that the Action must not publish."""
    # Without the context, any variable may be the workflow's.
    given = json.loads(os.environ["WORKFLOW_VARIABLES"] or "null")
    workflows = [_text(path) for path in Path(".github").rglob("*.y*ml")]
    settings = {pair for text in workflows for pair in _settings(text)}
    declared = {name for name, value in settings if _FROM_SECRETS.search(value)}
    public = "\n".join([*workflows, *_other_public_texts()])

    def is_secret(name: str, value: str) -> bool:
        if name in declared:
            return (name, value) not in settings
        if value in public or _SETTING.fullmatch(value) or _is_path(value):
            return False
        if _CREDENTIAL_NAME.search(name) or _URL_WITH_USER.search(value):
            return True
        return (given is None or name in given) and len(value) >= _SHORTEST_UNKNOWN

    variables = {**os.environ, **(given or {})}
    del variables["WORKFLOW_VARIABLES"]
    found = {value for name, value in variables.items() if is_secret(name, value)}
    return sorted(found.union(_checkout_tokens()) - {""})


def _text(path: Path) -> str:
    return path.read_text(encoding="utf-8", errors="replace") if path.is_file() else ""


def _settings(workflow: str) -> Iterator[tuple[str, str]]:
    """Yields each key of a workflow that has a plain value, with that value as it is written."""
    pending, seen = [], set()
    # Such a file does not run. Its variables' names are then unknown, as are another repository's.
    with contextlib.suppress(YAMLError):
        pending.append(YAML(typ="base", pure=True).load(workflow))
    while pending:
        if id(node := pending.pop()) in seen:
            continue
        seen.add(id(node))
        if isinstance(node, dict):
            yield from ((key, value) for key, value in node.items() if isinstance(value, str))
        if isinstance(node, dict | list):
            pending += node.values() if isinstance(node, dict) else node


def _other_public_texts() -> Iterator[str]:
    """Yields what every reader of the run can see: the config, the event, the job's identity."""
    yield from (_text(Path(name)) for name in (*CONFIG_PATHS, os.environ["GITHUB_EVENT_PATH"]))
    identity = ("SHA", "REF", "REPOSITORY", "WORKFLOW", "JOB", "RUN_ID", "SERVER_URL", "API_URL")
    yield from (os.environ.get(f"GITHUB_{name}", "") for name in (*identity, "EVENT_NAME"))
    inputs = ("INPUT_BASE", "INPUT_BACKEND", "INPUT_TARGET", "INPUT_SUITES", "MATRIX")
    yield from (os.environ[name] for name in inputs)


def _is_path(value: str) -> bool:
    """Whether it lists files, or places in folders, that this machine has."""

    def is_here(part: str) -> bool:
        top = Path(*Path(part).parts[:2]) if part.startswith("/") else part
        return os.path.lexists(top)

    return all(map(is_here, filter(None, value.split(os.pathsep)))) and not re.search(r"\s", value)


def _checkout_tokens() -> Iterator[str]:
    """Yields the credentials that actions/checkout left in git's config."""
    headers = Git(Path.cwd()).ask("config", "--get-regexp", r"^http\..*extraheader$") or ""
    yield from re.findall(r"(?im)authorization: \w+ (\S+)$", headers)


def remove_entries_with(secrets: list[str], cache: Path, *, public: bool) -> None:
    """Removes each result, export and environment that holds a secret. It will be made again.

    A fork's pull request can read a ``public`` cache. It keeps no export or environment, which may
    hold what a secret has fetched.
    """
    for entry in list(cache.glob("*/*")) if secrets else ():
        if entry.is_dir() and not entry.is_symlink():
            if public or any(_holds(path, secrets) for path in entry.rglob("*")):
                _remove_folder(entry)
        elif entry.exists() and (_holds(entry, secrets) or _holds_piece(entry, secrets)):
            entry.unlink()


def _holds(path: Path, secrets: list[str]) -> bool:
    if contains_secret(bytes(path), secrets):
        return True
    if path.is_symlink():
        return contains_secret(bytes(path.readlink()), secrets)
    if not path.is_file():
        return False
    with path.open("rb") as file:
        for start in range(0, path.stat().st_size, _BLOCK_BYTES):
            file.seek(start)
            if contains_secret(file.read(_BLOCK_BYTES + _OVERLAP_BYTES), secrets):
                return True
    return False


def _holds_piece(result: Path, secrets: list[str]) -> bool:
    """Whether a cached result has part of a secret, as in an error that was cut short."""
    if result.stat().st_size > _OVERLAP_BYTES:
        return False
    text = result.read_text(encoding="utf-8", errors="replace")
    return mask(text, secrets) != text


def _remove_folder(folder: Path) -> None:
    for marker in folder.parent.glob(f"{folder.name}.*"):
        marker.unlink()
    # An export may have made its folders read-only.
    for path, _, _ in os.walk(folder):
        Path(path).chmod(0o700)
    shutil.rmtree(folder)
