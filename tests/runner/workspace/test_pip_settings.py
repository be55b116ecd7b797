"""pip's settings are read as pip reads them, and reach uv."""

import ast
import os
import subprocess
import sys
from pathlib import Path

import pytest

from trt_runner.workspace.python.pip_settings import read_pip_settings, with_pips_settings

FILES = ["system/pip/pip.conf", ".pip/pip.conf", "user/pip/pip.conf", "chosen.conf"]


@pytest.mark.parametrize("chosen", ["", "chosen.conf", "missing.conf", os.devnull])
def test_files_override_each_other_as_in_pip(tmp_path, chosen):
    for rank, name in enumerate(FILES):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        keys = "".join(f"Key_{later} = {name}\n" for later in range(rank, len(FILES)))
        (tmp_path / name).write_text(f"[global]\n{keys}")
    env = {"HOME": tmp_path, "XDG_CONFIG_DIRS": tmp_path / "system"}
    env |= {"XDG_CONFIG_HOME": tmp_path / "user"}
    env |= {"PIP_CONFIG_FILE": tmp_path / chosen} if chosen else {}
    env = {name: str(value) for name, value in env.items()}
    said = subprocess.check_output(
        [sys.executable, "-m", "pip", "config", "list"], env=env, text=True
    )
    pairs = (line.removeprefix("global.").split("=", 1) for line in said.splitlines())

    ours = read_pip_settings(env, Path(sys.prefix))
    pips = {key: ast.literal_eval(value) for key, value in pairs if key.startswith("key")}
    assert {key: value for key, value in ours.items() if key.startswith("key")} == pips
    assert pips or chosen == os.devnull


def test_a_variable_overrides_install_which_overrides_global(tmp_path):
    text = "[install]\na = 2\nb = 2\n[global]\na = 1\nc = 1\n[download]\nc = 2"
    (tmp_path / "pip.conf").write_text(text)
    found = read_pip_settings({"HOME": str(tmp_path), "PIP_B": "3", "PIP_C": ""}, tmp_path)
    assert [found[key] for key in "abc"] == ["2", "3", "1"]


def test_certificates_proxies_and_limits_become_uvs_variables(tmp_path):
    env = {"PIP_CONFIG_FILE": os.devnull, "PIP_CERT": "/own.pem", "PIP_CLIENT_CERT": "/me.pem"}
    env |= {"PIP_PROXY": "127.0.0.1:9", "PIP_DEFAULT_TIMEOUT": "1.5", "PIP_RETRIES": "9"}
    env |= {"UV_HTTP_RETRIES": "1", "UV_CONSTRAINT": "a", "PIP_CONSTRAINT": "b", "UV_PYTHON": "3.8"}
    shown = "$SSL_CERT_FILE $SSL_CLIENT_CERT $HTTPS_PROXY $UV_HTTP_TIMEOUT $UV_HTTP_RETRIES"
    command = with_pips_settings(f"echo {shown} $UV_CONSTRAINT $UV_PYTHON", tmp_path)
    output = subprocess.check_output(command, shell=True, env=env, text=True)
    assert output == "/own.pem /me.pem http://127.0.0.1:9 2 1 a b\n"


def test_uv_accepts_every_key_that_pips_options_become(tmp_path):
    options = {
        "NO_INDEX": "yes",
        "PRE": "1",
        "NO_BUILD_ISOLATION": "0",
        "TRUSTED_HOST": "127.0.0.1",
        "ONLY_BINARY": ":all:",
        "NO_BINARY": "one,two",
        "KEYRING_PROVIDER": "subprocess",
        "UPLOADED_PRIOR_TO": "2025-01-01",
        "CONFIG_FILE": os.devnull,
    }
    env = {f"PIP_{name}": value for name, value in options.items()}
    script = f"{Path(sys.executable).with_name('uv')} pip install --show-settings a"
    command = with_pips_settings(script, tmp_path)
    output = subprocess.check_output(command, shell=True, cwd=tmp_path, env=env, text=True)
    for word in ("no_index: true", "Allow", "127.0.0.1", '"two"', "Subprocess", "2025-01-0"):
        assert word in output
    assert "build_isolation: Shared" in output and "no_build: All" in output
