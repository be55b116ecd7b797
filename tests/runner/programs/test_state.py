"""Programs whose answer depends on the calls before."""

import io
import json

import numpy as np
import pytest

from tests.support.repository import Repository, by_id, having
from trt_runner.models.facts import ModelFile
from trt_runner.models.pt2.inspection import inspect

REFERENCE = {"reference": "net.py:decaying", "probes": 3}
MODELS = {
    "rate": ("base/decaying", "head/decaying", {"drift": "forbid", **REFERENCE}),
    "sampled": (
        "base/decaying",
        "head/decaying",
        {"drift": {"min_cosine": 0.9}, "samples": "real.npz"},
    ),
    "decomposed": ("base/decaying", "head/decomposed", {"drift": "forbid", **REFERENCE}),
    "full": ("base/appending", "head/appending", {}),
    "cache": ("base/attending", "head/attending", {"drift": "forbid"}),
}


@pytest.fixture(scope="module")
def report(exported, tmp_path_factory, torch_env):
    repo, samples = Repository(tmp_path_factory.mktemp("state")), io.BytesIO()
    np.savez(samples, x=np.ones((2, 8), "f"))
    models = {name: {"path": f"{name}.pt2", **more} for name, (*_, more) in MODELS.items()}
    repo.write("trtbot.yml", json.dumps({"models": models})).write("real.npz", samples.getvalue())
    repo.write("net.py", (exported / "net.py").read_text())
    for side in range(2):
        repo.commit()
        for name, sources in MODELS.items():
            repo.write(f"{name}.pt2", (exported / f"{sources[side]}.pt2").read_bytes())
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("VIRTUAL_ENV", str(torch_env))
        return repo.check("main", suites=["contract", "drift", "parity"])


@pytest.mark.parametrize(
    ("program", "written"),
    [
        ("decaying", ["state"]),
        ("decomposed", ["state"]),
        ("appending", ["rows", "position"]),
        ("cached", ["keys"]),
        ("tokens", []),
        ("flattened", []),
    ],
)
def test_the_buffers_that_a_program_writes_are_read_from_its_file(exported, program, written):
    file = exported / f"head/{program}.pt2"
    assert inspect(ModelFile(root=exported, file=file, shown="m.pt2")).facts.written == written


@pytest.mark.parametrize("model", ["rate", "sampled"])
def test_another_value_in_a_buffer_is_drift(report, model):
    drift = by_id(report, f"{model}/drift")
    assert drift.blocks and "call 2 does not" in drift.message and "in state" in drift.message


def test_another_value_in_a_buffer_differs_from_the_reference(report):
    parity = by_id(report, "rate/parity/outputs")
    assert parity.blocks and "call=2" in parity.message


def test_the_same_state_written_in_another_way_is_no_change(report):
    drift = by_id(report, "decomposed/drift")
    assert drift.status == "passed" and "8 calls in a row" in drift.message
    assert by_id(report, "decomposed/parity/outputs").status == "passed"


def test_a_cache_that_is_full_sooner_than_bases_is_drift(report):
    drift = by_id(report, "full/drift")
    assert drift.status == "warned" and "is missing from call 8" in drift.message


def test_a_programs_new_kv_cache_is_one_change_and_no_drift(report):
    failed = [result.id for result in having(report, "failed") if result.model == "cache"]
    assert failed == ["cache/contract/cache/added"]
    assert "fills the cache in 3 calls" in by_id(report, "cache/drift").message
