from pathlib import Path
from types import SimpleNamespace

import pytest

from trt_ci.errors import UsageError
from trt_runner.agent import trust
from trt_runner.agent.settings import Settings

TOKEN = {"TRTBOT_RUNNER_TOKEN": "secret"}


def test_the_defaults_are_the_careful_ones():
    settings = Settings.load(TOKEN | {"TRTBOT_DATA_DIR": "/data"})
    isolation = settings.isolation(trusted=True)
    assert isolation.sandbox and not settings.trusted_repositories
    assert not (isolation.network or settings.disposable or settings.rtx_timings)
    assert isolation.memory_bytes and isolation.processes and isolation.output_bytes
    assert isolation.hidden == [settings.cache_dir, Path("/data")]
    assert settings.broker == "sqlite:////data/broker.db"


def test_the_operators_terms_become_the_isolation(tmp_path):
    (tmp_path / "token").write_text("secret\n")
    settings = Settings.load(
        {
            "TRTBOT_RUNNER_TOKEN_FILE": str(tmp_path / "token"),
            "TRTBOT_SANDBOX_NETWORK": "True",
            "TRTBOT_SANDBOX_PATHS": f"{tmp_path}:/usr:",
            "TRTBOT_MEMORY_GB": "0.5",
            "TRTBOT_MAX_PROCESSES": "99",
        }
    )
    isolation = settings.isolation(trusted=True)
    assert settings.runner_token.get_secret_value() == "secret"
    assert (isolation.network, isolation.readable) == (True, [tmp_path, Path("/usr")])
    assert (isolation.memory_bytes, isolation.processes) == (2**29, 99)


@pytest.mark.parametrize(
    ("name", "value", "cause"),
    [
        ("RUNNER_TOKEN", "", "trtbot token create"),
        ("RUNNER_TOKEN", "secret\nmore", "one line"),
        ("RUNNER_TOKEN_FILE", "/no/such/file", "Cannot read"),
        ("BOT_URL", "bot:8080", "https://"),
        ("LABELS", "cpu,l4!", "'l4!' is no runner label"),
        ("DEVICE", "0,1", "one GPU"),
        ("SANDBOX", "maybe", "boolean"),
        ("SANDBOX_PATHS", "/no/such/folder", "does not exist"),
        ("TRUSTED_REPOSITORIES", "acme/a,acme", "owner/name or owner/.*not 'acme'"),
        ("TRUSTED_REPOSITORIES", "*/*", "owner/name"),
        ("TRUSTED_REPOSITORIES", "acme/model-*", "owner/name"),
        ("TRUSTED_REPOSITORIES", "acme/models.git", "owner/name"),
        ("TRUSTED_REPOSITORIES", "https://secret@github.com/acme/a", "not an address"),
        ("CACHE_GB", "20GB", "number"),
    ],
)
def test_a_bad_setting_is_named(name, value, cause):
    with pytest.raises(UsageError, match=cause) as caught:
        Settings.load(TOKEN | {f"TRTBOT_{name}": value})
    assert f"TRTBOT_{name}" in str(caught.value)
    assert "secret" not in str(caught.value)


def test_only_the_named_repositories_own_branches_get_the_credentials():
    given = {"TRTBOT_SECRET_KEY": "key", "TRTBOT_SUBMODULE_TOKEN": "submodules"}
    settings = Settings.load(TOKEN | given | {"TRTBOT_TRUSTED_REPOSITORIES": "Acme/Models, lab/*,"})

    def trusted(name, fork=False):
        job = SimpleNamespace(repository=name, from_fork=fork)
        return not trust.distrust(job, settings.trusted_repositories)

    assert all(map(trusted, ["acme/models", "ACME/models", "Lab/any.thing"]))
    assert not any(map(trusted, ["acme/models-2", "acme/lab", "lab2/a", "other/models"]))
    assert not trusted("acme/models", fork=True)
    full, bare = settings.isolation(trusted=True), settings.isolation(trusted=False)
    assert (full.secrets, full.submodule_token) == ({"KEY": "key"}, "submodules")
    assert (bare.secrets, bare.submodule_token) == ({}, "")
