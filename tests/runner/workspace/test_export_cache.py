"""With ``depends_on``, an export runs only when it could come out differently."""

import os

import pytest

from tests.support.exports import MODELS, exporting
from tests.support.repository import by_id, healthy, model, only_failure
from trt_ci.results import Record
from trt_runner.workspace import cache
from trt_runner.workspace.artifacts import Artifacts

pytestmark = pytest.mark.slow

QUICK = {"suites": ["load"], "backend": "ort-cpu"}
SCRIPT = """import importlib.metadata, shutil, settings
importlib.metadata.version("pip")
shutil.copy(open("src/choice").read(), "m.onnx")"""
FILES = {"export.py": SCRIPT, "settings.py": "", "src/choice": "good"}


def exports(repo, base=None, **options):
    """The report, and the sides whose export ran."""
    report = repo.check(base, **QUICK | options)
    return report, [step.partition(":")[0] for step in repo.steps if step.endswith("exporting")]


def test_a_change_elsewhere_runs_no_export_and_is_no_news(repo):
    exporting(repo, "python export.py", files=FILES, depends_on=["src/"]).commit()
    repo.write("README.md", "Hello")
    assert exports(repo, "main")[1] == ["base"]

    report, ran = exports(repo, "main")
    assert (ran, report.newsworthy, report.exit_status) == ([], False, 0)
    assert sorted(exports(repo, "main", no_cache=True)[1]) == ["base", "head"]


def test_each_input_of_an_export_runs_it_again_listed_or_not(repo):
    exporting(repo, "python export.py", files=FILES, depends_on="src/*").commit()
    assert exports(repo)[1] == ["head"]
    changes = {
        "listed": lambda: repo.write("src/choice", "other"),
        "added": lambda: repo.write("src/new", ""),
        "named by the command": lambda: repo.write("export.py", SCRIPT + "\n"),
        "imported": lambda: repo.write("settings.py", "A = 1"),
        "opened": lambda: repo.write("other", MODELS["good"]),
        "variables": lambda: repo.configure(
            {"targets": {"t": {"env": {"A": "1"}}}}, export="python export.py", depends_on="src/*"
        ),
    }
    for name, change in changes.items():
        change()
        assert exports(repo)[1] == ["head"], name
    assert exports(repo)[1] == []


def test_a_damaged_entry_is_a_miss_and_a_misspelled_dependency_is_never_cached(repo, tmp_path):
    exporting(repo, "cp good m.onnx", depends_on="good")
    exports(repo)
    [stored] = [f for f in tmp_path.glob("cache/artifacts/*/*") if f.read_bytes() == MODELS["good"]]
    stored.write_bytes(MODELS["broken"])
    assert exports(repo)[1] == ["head"]

    exporting(repo, "cp good m.onnx", depends_on=["good", "scr/"])
    report, _ = exports(repo)
    assert by_id(report, "m/load/depends-on").status == "warned" and exports(repo)[1] == ["head"]


def test_external_data_is_cached_with_its_model(repo):
    script = """import onnx
onnx.save(onnx.load("good"), "m.onnx", save_as_external_data=True, location="w")"""
    exporting(repo, "python e.py", files={"e.py": script, "good": healthy()}, depends_on="good")
    exports(repo)
    report, ran = exports(repo, suites=["shapes"])
    assert (ran, by_id(report, "m/shapes/fp32").status) == ([], "passed")


def test_the_folder_of_an_export_is_no_part_of_its_model(repo):
    script = """
import onnx
model = onnx.load("broken")
trace = f'File "{__file__}", line 3, in forward'
model.graph.node[0].metadata_props.add(key="pkg.torch.onnx.stack_trace", value=trace)
onnx.save(model, "m.onnx")"""
    exporting(repo, "python $PWD/net.py", files={"net.py": script}).commit()

    report = repo.check("main", suites=["coverage"])
    assert not report.newsworthy
    assert only_failure(report).location.model_dump() == {"path": "net.py", "line": 3}


@pytest.mark.parametrize("held", [True, False])
def test_pruning_spares_what_a_check_is_using(tmp_path, held):
    artifacts = Artifacts(tmp_path / "7", tmp_path)
    old, new, unfinished = (artifacts.new(key * 64, shared=True) for key in "abc")
    for folder in (old, new):
        (folder / "results").mkdir()
        (folder / "results/file").write_bytes(bytes(100))
        artifacts.finish(folder)
    os.utime(old.with_suffix(".done"), (1, 1))
    if not held:
        artifacts.close()

    cache.prune(tmp_path, 150)
    assert [f.exists() for f in (old, new / "results/file", unfinished)] == [held, True, held]


def test_a_read_through_a_link_or_above_the_project_is_seen(repo):
    script = "import shutil\nshutil.copy('../' + open('../current/choice').read(), 'm.onnx')"
    config = "models: {m: {path: m.onnx, export: python e.py, depends_on: e.py}}"
    exporting(repo, None, files={"app/e.py": script, "app/trtbot.yml": config, "v1/choice": "good"})
    (repo.root / "current").symlink_to("v1")
    repo.commit().write("v1/choice", "renamed").root = repo.root / "app"

    assert exports(repo, "main", suites=["contract"])[0].exit_status == 1


def test_an_export_that_rewrites_its_committed_input_is_not_cached(repo):
    files = {
        "e.py": "a = open('m.onnx', 'rb').read(); open('m.onnx', 'wb').write(a)",
        ".gitignore": "",
    }
    exporting(repo, "python e.py", files=files | {"m.onnx": MODELS["good"]}, depends_on="e.py")
    repo.commit().write("m.onnx", MODELS["renamed"])

    assert only_failure(exports(repo, "main", suites=["contract"])[0]).suite == "contract"


def test_an_export_gets_the_working_files_of_one_that_was_cached_or_not_selected(repo):
    first = "mkdir -p build out; cp $(cat choice) build/merged; cp good out/a.onnx"
    models = {
        "a": {"path": "out/a.onnx", "export": first, "depends_on": "choice"},
        "m": {"path": "m.onnx", "export": "cp build/merged m.onnx"},
    }
    exporting(repo, None, {"models": models}, {"choice": "good"}).commit()
    assert exports(repo, "main")[0].exit_status == 0

    repo.write("choice", "renamed").write("build/merged", MODELS["renamed"])
    assert exports(repo, "main", suites=["contract"], models=["m"])[0].exit_status == 1


def test_a_second_check_meets_all_that_the_export_wrote(repo):
    """The first export rewrites a tracked file, from which the second makes its model."""
    first = "cp good build/a.onnx; cp wanted choice"
    models = {
        "a": {"path": "build/a.onnx", "export": first, "depends_on": "wanted"},
        "m": {"path": "m.onnx", "export": "cp $(cat choice) m.onnx", "depends_on": "choice"},
    }
    exporting(repo, None, {"models": models}, {"choice": "good", "wanted": "good"}).commit()
    repo.write("wanted", "renamed")

    for ran in (["base", "base", "head", "head"], []):
        report, sides = exports(repo, "main", suites=["contract"])
        assert (only_failure(report).model, sides) == ("m", ran)
    assert exports(repo, "main", suites=["contract"], models=["m"])[0].exit_status == 1


def test_what_prepare_reads_is_an_input_of_the_exports(repo, tmp_path):
    top = {"prepare": f"cp $(cat lock) {tmp_path}/outside"}
    command = f"cp {tmp_path}/outside m.onnx"
    exporting(repo, command, top, {"lock": "good"}, depends_on="good").commit()
    assert exports(repo.write("README.md", ""), "main")[1] == ["base"]
    assert exports(repo.write("lock", "renamed"), "main", suites=["contract"])[0].exit_status == 1


def test_an_export_that_leaves_its_copys_path_is_run_again_for_what_follows(repo):
    report = "<testsuite><testcase name='a'/></testsuite>"
    run = f'test "$(cat build/place)" = "$PWD" && echo "{report}" > out.xml'
    top = {"tests": {"own": {"run": run, "junit": "out.xml"}}}
    exporting(repo, "mkdir build; pwd > build/place; cp good m.onnx", top, depends_on="good")
    assert [exports(repo)[1] for _ in range(2)] == [["head"], []]

    report, ran = exports(repo, suites=["tests"])
    assert (report.exit_status, ran) == (0, ["head"])


@pytest.mark.own_workers
def test_a_reference_is_cached_by_what_it_reads(repo):
    net = "def load():\n    gain = float(open('gain').read())\n    return lambda x: x * gain"
    double = model("g (float[batch, 8] x) => (float[batch, 8] y) {y = Add(x, x)}")
    files = {"net.py": net, "gain": "2", "double": double}
    exporting(repo, "cp double m.onnx", files=files, depends_on="double", reference="net.py:load")

    def parity():
        return by_id(exports(repo, suites=["parity"])[0], "m/parity/outputs")

    assert parity().status == "passed"
    repo.write("README.md", "").write("other.py", "")
    assert parity().reused
    repo.write("gain", "3")
    assert exports(repo, suites=["parity"])[0].exit_status == 1


def test_links_in_a_circle_under_a_glob_are_not_followed(repo):
    exporting(repo, "python export.py", files=FILES, depends_on=["src/**/choice", "src/**", "s**"])
    for name in ("a", "b"):
        (repo.root / "src" / name).symlink_to(".")
    assert [exports(repo)[1] for _ in range(2)] == [["head"], []]


def test_pruning_spares_the_users_own_files_in_the_caches_folder(tmp_path):
    own = ["artifacts/run-17/weights.bin", "results/outputs-monday.csv", "results/scores.csv"]
    for name in own:
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text("a week of training")
    cache.Cache(tmp_path).put("a" * 64, Record())

    cache.prune(tmp_path, 0)
    assert sorted(str(p.relative_to(tmp_path)) for p in tmp_path.rglob("*") if p.is_file()) == own
