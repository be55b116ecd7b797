"""Gives uv the settings of pip, which it does not read.

``pip_settings.py PREFIX PROJECT SCRIPT`` runs a shell script with them. It runs in the install step
itself, so it finds only the files and variables that the step may have. They become uv's
system-wide file, so that all of uv's own settings come first.
"""

import configparser
import json
import math
import os
import re
import shlex
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from urllib.parse import unquote, urlsplit

from trt_runner.workspace.python.toml import Table

_ALIASES = {"default-timeout": "timeout", "pypi-url": "index-url"}
_TRUE = ("y", "yes", "t", "true", "on", "1")
# They say where or how much to install, which is the config's to say.
_NOT_INHERITED = re.compile(
    r"PYTHONPATH|VIRTUAL_ENV|UV_(PYTHON|(PIP_)?SYSTEM_PYTHON|(NO_)?MANAGED_PYTHON|PYTHON_PREFERENCE"
    r"|(NO_)?PROJECT|WORKING_DIR\w*|LOCKED|FROZEN|ISOLATED|VENV_\w+|(NO|ONLY)_INSTALL_\w+"
    r"|(NO_)?DEV|NO_GROUP|NO_EDITABLE|COMPILE_BYTECODE)"
)


def with_pips_settings(script: str, prefix: Path, project: str = ".") -> str:
    """Returns a command that runs a script, in which uv follows pip's settings after its own.

    ``prefix`` is the environment at hand, which may have a pip.conf.
    """
    return shlex.join([sys.executable, "-E", "-B", __file__, str(prefix), project, script])


def read_pip_settings(environ: Mapping[str, str], prefix: Path) -> dict[str, str]:
    """Returns the options that ``pip install`` gets from its files and variables."""
    sections: dict[str, dict[str, str]] = {"global": {}, "install": {}}
    for file in _pip_files(environ, prefix):
        parser = configparser.RawConfigParser()
        try:
            parser.read(file)
        except (configparser.Error, UnicodeError):
            # The parser's message quotes the line, which may hold a password.
            sys.exit(f"{file} is no valid configuration of pip. `pip config list` says why.")
        for section in filter(parser.has_section, sections):
            sections[section] |= {_option(key): value for key, value in parser.items(section)}
    variables = {_option(k[4:]): value for k, value in environ.items() if k.startswith("PIP_")}
    layers = (*sections.values(), variables)
    return {key: value.strip() for layer in layers for key, value in layer.items() if value.strip()}


def _option(name: str) -> str:
    name = name.lower().replace("_", "-").removeprefix("--")
    return _ALIASES.get(name, name)


def _pip_files(environ: Mapping[str, str], prefix: Path) -> list[Path]:
    """Returns pip's files, each before those that override it."""
    chosen, home = environ.get("PIP_CONFIG_FILE"), Path(environ.get("HOME", "/"))
    if chosen == os.devnull:
        return []
    folders = [*(folder / "pip" for folder in _system_folders(environ)), Path("/etc")]
    if sys.platform == "darwin":
        folders.append(Path("/Library/Application Support/pip"))
    if not (chosen and Path(chosen).exists()):
        folders += [home / ".pip", _user_folder(environ) / "pip"]
        folders += [home / "Library/Application Support/pip"] if sys.platform == "darwin" else []
    files = [folder / "pip.conf" for folder in (*folders, prefix)]
    return [*files, Path(chosen)] if chosen else files


def _system_folders(environ: Mapping[str, str]) -> list[Path]:
    return list(map(Path, (environ.get("XDG_CONFIG_DIRS") or "/etc/xdg").split(os.pathsep)))


def _user_folder(environ: Mapping[str, str]) -> Path:
    return Path(environ.get("XDG_CONFIG_HOME") or Path(environ.get("HOME", "/"), ".config"))


def _places(text: str) -> list[str]:
    """Returns addresses and absolute paths, less the missing paths, which pip skips."""
    found = []
    for word in text.split():
        if word.startswith("file:"):
            word = unquote(urlsplit(word).path)
        if "://" in word:
            found.append(word)
        elif os.path.exists(path := Path(word).expanduser().absolute()):  # noqa: PTH110
            found.append(path.as_uri())
    return found


def _uv_keys(pip: Mapping[str, str], has_own_indexes: bool) -> dict[str, object]:
    """Returns the keys of a uv.toml that say what pip's options do."""
    keys: dict[str, object] = {
        "index-url": pip.get("index-url"),
        "find-links": _places(pip.get("find-links", "")),
        "no-index": pip.get("no-index", "").lower() in _TRUE,
        "allow-insecure-host": pip.get("trusted-host", "").split(),
        "prerelease": pip.get("pre", "").lower() in _TRUE and "allow",
        "exclude-newer": pip.get("uploaded-prior-to"),
        "keyring-provider": pip.get("keyring-provider") == "subprocess" and "subprocess",
        # pip takes this value for whether to isolate, so 0 turns isolation off.
        "no-build-isolation": pip.get("no-build-isolation", "1").lower() not in _TRUE,
    }
    if "://" not in pip.get("index-url", "://"):
        keys["index-url"] = Path(pip["index-url"]).expanduser().absolute().as_uri()
    for ours, theirs in (("no-binary", "no-binary"), ("no-build", "only-binary")):
        names = re.findall(r"[^,\s]+", pip.get(theirs, ""))
        keys[ours] = ":all:" in names
        keys[f"{ours}-package"] = [name for name in names if not name.startswith(":")]
    # pip picks the best version of all indexes. Who names indexes for uv relies on their order.
    if not has_own_indexes:
        keys["extra-index-url"] = _places(pip.get("extra-index-url", ""))
        keys["index-strategy"] = "unsafe-best-match"
    return {key: value for key, value in keys.items() if value}


def _uv_variables(pip: Mapping[str, str], environ: Mapping[str, str]) -> dict[str, str]:
    """Returns the variables for uv, with those of pip's options that a uv.toml cannot hold."""
    env = {name: value for name, value in environ.items() if not _NOT_INHERITED.fullmatch(name)}
    timeout = re.fullmatch(r"\d+(\.\d*)?", pip.get("timeout", ""))
    defaults = {
        "UV_HTTP_TIMEOUT": timeout and str(math.ceil(float(timeout[0]))),
        "UV_HTTP_RETRIES": pip.get("retries"),
        "UV_REQUIRE_HASHES": pip.get("require-hashes", "").lower() in _TRUE and "1",
        "SSL_CLIENT_CERT": os.path.expanduser(pip.get("client-cert", "")),  # noqa: PTH111
    }
    if not env.keys() & {"UV_SYSTEM_CERTS", "UV_NATIVE_TLS"}:
        defaults["UV_TLS_CA_STORE"] = "system,bundled"
    env = {name: value for name, value in defaults.items() if value} | env
    if bundle := pip.get("cert") or env.get("REQUESTS_CA_BUNDLE") or env.get("CURL_CA_BUNDLE"):
        path = Path(bundle).expanduser()
        if pip.get("cert") or "SSL_CERT_FILE" not in env:
            env["SSL_CERT_DIR" if path.is_dir() else "SSL_CERT_FILE"] = str(path)
    if proxy := pip.get("proxy"):
        names = ("HTTP_PROXY", "HTTPS_PROXY", "http_proxy", "https_proxy")
        env |= dict.fromkeys(names, proxy if "://" in proxy else f"http://{proxy}")
    for option in ("constraint", "build-constraint"):
        name = f"UV_{option.upper().replace('-', '_')}"
        if files := f"{env.get(name, '')} {pip.get(option, '')}".split():
            env[name] = " ".join(files)
    return env


def _text(file: Path) -> str:
    try:
        return file.read_text("utf-8") if file.is_file() else ""
    except (OSError, UnicodeError):
        return ""


def _uv_files(environ: Mapping[str, str], project: Path) -> Iterator[Table]:
    """Yields the settings of uv that belong to the project and to the user."""
    for each in (project, *project.parents):
        yield Table.parse(_text(each / "pyproject.toml"))["tool"]["uv"]
        yield Table.parse(_text(each / "uv.toml"))
    yield Table.parse(_text(_user_folder(environ) / "uv/uv.toml"))


def _adds_indexes(settings: Table) -> bool:
    """Whether uv searches an index of these settings before the default one."""
    return any(
        table.texts("extra-index-url")
        or any(not (i.get("default") or i.get("explicit")) for i in table.tables("index"))
        for table in (settings, settings["pip"])
    )


def main(prefix: str, project: str, script: str) -> int:
    environ = os.environ
    pip = read_pip_settings(environ, Path(prefix))
    files = (folder / "uv/uv.toml" for folder in (*_system_folders(environ), Path("/etc")))
    system = next(filter(None, map(_text, files)), "")
    taken = Table.parse(system)
    has_own_indexes = any(map(_adds_indexes, [taken, *_uv_files(environ, Path(project).resolve())]))
    has_own_indexes |= bool(environ.get("UV_INDEX") or environ.get("UV_EXTRA_INDEX_URL"))
    keys = {k: v for k, v in _uv_keys(pip, has_own_indexes).items() if k not in taken}
    lines = [f"{key} = {json.dumps(v, ensure_ascii=False)}" for key, v in keys.items()]
    # The file may hold a password, so it is gone before `prepare` or an export runs.
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "uv").mkdir()
        Path(folder, "uv/uv.toml").write_text("\n".join([*lines, system]), "utf-8")
        folders = os.pathsep.join([folder, *map(str, _system_folders(environ))])
        env = _uv_variables(pip, environ) | {"XDG_CONFIG_DIRS": folders}
        status = subprocess.run(["/bin/sh", "-c", script], env=env).returncode
    return status if status >= 0 else 128 - status


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
