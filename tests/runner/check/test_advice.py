"""Where there is no repair, the report still leads to one."""

import pytest

from tests.support.processes import require_sandbox
from tests.support.repository import BATCH, by_id, having, model
from trt_runner.isolation.sandbox import Isolation

pytestmark = pytest.mark.slow

NET = "def forward(x):\n    return 1 / x\n"
WRAPS = """import net
try:
    net.forward(0)
except Exception as error:
    raise RuntimeError(f"Step 1 of 3 failed.\\n\\n{error}" + "\\nMore advice." * 40) from error
"""
GOES_ON = """import net, sys, traceback
def load():
    try:
        net.forward(0)
    except Exception:
        traceback.print_exc()
load()
print("\\n" * 9)
sys.exit("No weights were found.")
"""


def test_a_failed_export_shows_its_exception_at_the_repositorys_own_line(repo, monkeypatch):
    # Under `make test` it would be a sub-make, which prints its folder last.
    monkeypatch.delenv("MAKELEVEL", raising=False)
    commands = {"m": "make", "logs": "python logs.py", "plain": "echo no disk; false"}
    models = {name: {"path": f"{name}.onnx", "export": line} for name, line in commands.items()}
    repo.write("Makefile", "all:\n\tcd tools && python export.py\n").write("logs.py", GOES_ON)
    repo.write("tools/export.py", WRAPS).write("tools/net.py", NET).write("net.py", NET)
    report = repo.configure({"models": models}).commit().check()
    failure = by_id(report, "m/load/export")
    assert failure.summary == "export fails at tools/net.py:2: division by zero"
    assert failure.message.splitlines()[:4] == [
        "The export `make` exited with status 2. It raised ZeroDivisionError at tools/net.py:2:",
        "division by zero",
        "At tools/net.py:2: return 1 / x",
        "Called from tools/export.py:3: net.forward(0)",
    ]
    assert failure.message.endswith("all] Error 1")
    assert "\nMore advice.\n" not in failure.message
    assert failure.location == failure.raised[0].frames[-1]
    assert by_id(report, "logs/load/export").message.endswith("No weights were found.")
    assert by_id(report, "plain/load/export").message.endswith("output ends:\nno disk")


def test_a_failure_names_the_tracers_new_warning_and_nothing_calls_that_harmless(repo):
    def side(shape, *lines):
        text = "g (float[batch, 4] x) => (float[batch, 4] y) {y = Reshape(x, shape)}"
        repo.write("source.bin", model(text, shape=shape))
        said = "".join(f"net.py:{n}: TracerWarning: Baked. More.\n  {code}\n" for n, code in lines)
        repo.write("said.txt", said + "noise\n" * 20_000)

    repo.write("net.py", "def load():\n    return lambda x: x\n").write(".gitignore", "m.onnx")
    repo.configure(export="cat said.txt; cp source.bin m.onnx", dims=BATCH, reference="net.py:load")
    side([-1, 4], (1, "assert n > 0"))
    repo.commit()
    side([4, 4], (1, "n = int(n)"), (2, "assert n > 0"))
    report = repo.check("main", suites=["shapes", "parity"])
    [failure] = [result for result in having(report, "failed") if result.suite == "shapes"]
    assert failure.message.endswith("PyTorch's tracer warned at net.py:1 of `n = int(n)`: Baked.")
    assert (failure.location.path, failure.location.line) == ("net.py", 1)
    assert not any("harm" in result.message for result in report.results)
    repo.configure(export="cat said.txt; cp source.bin m.onnx", dims=BATCH)
    report = repo.check("main", suites=["shapes", "parity"])
    assert [r.suite for r in report.results if "net.py:1" in r.id + r.message] == ["shapes"]


EXPORT = """import numpy as np, onnx
open({log!r}, "a").write(".")
made = onnx.load("graph.bin", "protobuf")
for name, value in dict(body={body}, top={top}).items():
    made.graph.initializer.append(onnx.numpy_helper.from_array(value.astype("f"), name))
onnx.save(made, "m.onnx")
"""
LAYERS = "g (float[batch, 8] x) => (float[batch, 8] y) {h = MatMul(x, body) y = MatMul(h, top)}"


def drawn(seed=""):
    return f"np.random.default_rng({seed}).normal(size=(8, 8))"


@pytest.fixture
def drift_between(repo, tmp_path):
    log = tmp_path / "runs"

    def check(base, head, **settings):
        repo.write("graph.bin", model(LAYERS)).write(".gitignore", "m.onnx")
        repo.configure(export="python export.py", dims=BATCH, **settings)
        for content, commits in ((base, True), (head, False)):
            body, top = content
            repo.write("export.py", EXPORT.format(log=str(log), body=body, top=top))
            repo.commit() if commits else None
        log.write_text("")
        report = repo.check("main", suites=["drift"])
        return by_id(report, "m/drift"), len(log.read_text())

    return check


def test_an_unseeded_export_gets_one_remark_in_the_place_of_figures(drift_between):
    unseeded = (drawn(1), drawn())
    drift, _ = drift_between(unseeded, unseeded)
    assert (drift.status, drift.summary) == ("warned", "the export is not deterministic")
    assert "other weights (top " in drift.message
    assert not drift.metrics


def test_a_real_change_shows_beside_unseeded_weights_and_a_gate_still_fails(drift_between):
    drift, _ = drift_between((drawn(1), drawn()), (drawn(2), drawn()), drift="forbid")
    assert drift.blocks
    assert drift.message.startswith("1 weight changed: body ")
    assert "not deterministic" in drift.message


def test_a_change_far_beyond_an_exports_noise_keeps_its_figures(drift_between):
    drift, _ = drift_between(*((drawn(1), f"{drawn(n)} + {drawn()} / 500") for n in (2, 3)))
    assert "cosine" in drift.metrics
    assert drift.message.endswith("That explains only a small part.")


@pytest.mark.parametrize(("seed", "exports"), [(2, 2), (3, 3)])
def test_only_other_weights_cost_a_second_export(repo, drift_between, seed, exports):
    drift, runs = drift_between((drawn(1), drawn(2)), (drawn(1), drawn(seed)))
    assert runs == exports
    assert "deterministic" not in drift.message
    assert ("1 of 2 weights changed" in drift.message) == (seed == 3)
    # That this code is deterministic is now known.
    (repo.root.parent / "runs").write_text("")
    repo.check("main", suites=["drift"])
    assert (repo.root.parent / "runs").read_text() == ".."


def test_in_a_sandbox_too_an_unseeded_export_is_found_out(repo, monkeypatch):
    require_sandbox()
    monkeypatch.setattr(Isolation, "local", lambda: Isolation(sandbox=True))
    repo.write("graph.bin", model(LAYERS)).write(".gitignore", "m.onnx")
    repo.write("export.py", EXPORT.format(log="/dev/null", body=drawn(1), top=drawn()))
    repo.configure(export="python export.py", dims=BATCH).commit()
    assert "not deterministic" in by_id(repo.check("main", suites=["drift"]), "m/drift").summary
