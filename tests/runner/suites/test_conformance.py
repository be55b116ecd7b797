import json
import shutil
import zipfile
from importlib.util import find_spec
from pathlib import Path

import pytest

from tests.support.programs import require
from tests.support.repository import Repository, by_id, having, healthy, only_failure
from trt_ci.render.formats import render
from trt_runner.check.request import CheckRequest
from trt_runner.check.run import run_check
from trt_runner.isolation.sandbox import Isolation
from trt_runner.workspace.cache import default_cache_dir
from trt_runner.workspace.git.local import checkout_base, working_tree

pytestmark = pytest.mark.slow

BUILD = {"build": "mkdir -p out && cp source.py out/sitecustomize.py", "libraries": "out"}


def runtime_without(operator):
    """The real ONNX Runtime, to which this operator is unknown."""
    return f"""
import onnxruntime
class Session(onnxruntime.InferenceSession):
    def __init__(self, model, *arguments, **options):
        content = model.read_bytes().replace(b"{operator}", b"{operator.upper()}")
        super().__init__(content, *arguments, **options)
onnxruntime.InferenceSession = Session
"""


def config(match="test_[an][be][sg]", backend="ort-cpu", top=None, env=None, **settings):
    targets = {"t": {"backend": backend, "env": env or {}}}
    return json.dumps(
        {"conformance": {"match": match, **settings}, "targets": targets, **(top or {})}
    )


def runs(repo):
    return [step for step in repo.steps if step.endswith(": conformance")]


@pytest.fixture
def repo(tmp_path):
    return Repository(tmp_path)


def test_operators_gained_and_lost_by_a_build_in_the_sandbox(repo, tmp_path):
    require("bwrap")
    repo.write("trtbot.yml", config(**BUILD)).write("source.py", runtime_without("Neg")).commit()
    repo.write("source.py", runtime_without("Abs"))
    steps = []

    def check(name):
        request = CheckRequest(
            head=working_tree(repo.root),
            base=checkout_base(repo.root, "main", tmp_path / name),
            isolation=Isolation(sandbox=True),
            cache_dir=default_cache_dir(),
            trust_head=False,
        )
        return run_check(request, steps.append, print)

    report = check("first")
    assert (only_failure(report).id, report.exit_status) == ("conformance/test_abs", 1)
    assert by_id(report, "conformance/test_neg").change == "fixed"
    assert "lost: Abs (1 case).\nOperators gained: Neg (1 case)." in render(report, "text")
    assert repo.git("status", "--porcelain") == " M source.py\n"

    steps.clear()
    check("second")
    assert [step for step in steps if step.endswith(": conformance")] == ["head: conformance"]


def test_equal_sides_run_once_and_then_not_at_all(repo):
    repo.write("trtbot.yml", config("test_det_2d", "tensorrt-rtx")).commit()

    report = repo.check("main")
    assert (report.exit_status, only_failure(report).change) == (0, "unchanged")
    assert runs(repo) == ["base: conformance"] and not report.newsworthy
    assert only_failure(repo.check("main")).reused and runs(repo) == []


def test_turning_the_suite_on_is_no_regression(repo):
    repo.commit().write("trtbot.yml", config(**BUILD)).write("source.py", runtime_without("Abs"))

    report = repo.check("main")
    assert (report.exit_status, only_failure(report).change) == (0, "unchanged")
    assert "No case is compared" in by_id(report, "conformance/base").message


def test_a_base_whose_libraries_cannot_be_made_excuses_nothing_until_that_is_accepted(repo):
    repo.write("trtbot.yml", config(**BUILD)).commit().write("source.py", runtime_without("Abs"))
    uncompared = by_id(repo.check("main"), "conformance/base")
    assert uncompared.blocks and uncompared.acceptable


def test_a_pin_is_installed_for_each_side(repo, tmp_path):
    for version, source in (("1", ""), ("2", runtime_without("Abs"))):
        with zipfile.ZipFile(tmp_path / f"runtime-{version}-py3-none-any.whl", "w") as wheel:
            info = f"runtime-{version}.dist-info"
            wheel.writestr("sitecustomize.py", source)
            wheel.writestr(
                f"{info}/METADATA", f"Metadata-Version: 2.1\nName: runtime\nVersion: {version}\n"
            )
            wheel.writestr(f"{info}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\n")
            wheel.writestr(f"{info}/RECORD", "")
    local = {"PIP_NO_INDEX": "1", "PIP_FIND_LINKS": str(tmp_path)}
    repo.write("trtbot.yml", config(pin="pin.txt", env=local)).write("pin.txt", "runtime==1\n")
    repo.commit().write("pin.txt", "runtime==2\n")

    assert only_failure(repo.check("main")).id == "conformance/test_abs"
    assert repo.check("main").exit_status == 1
    assert not [step for step in repo.steps if "libraries" in step]


def test_a_parser_built_alone_takes_the_place_of_the_installed_one(repo, tmp_path):
    installed = Path(find_spec("tensorrt_rtx_libs").origin).parent
    [parser] = installed.glob("*onnxparser*")
    # The first library of that name to be loaded is the one that the bindings get.
    witness = f"""
import atexit, ctypes, os, sys
def note(event, arguments):
    if event == "tempfile.mkstemp":
        class Map(ctypes.Structure):
            _fields_ = [("address", ctypes.c_void_p), ("name", ctypes.c_char_p)]
        found = ctypes.CDLL("{parser.name}", os.RTLD_NOLOAD)._handle
        open("{tmp_path}/loaded", "wb").write(Map.from_address(found).name)
sys.addaudithook(note)
"""
    repo.write("trtbot.yml", config("test_abs", "tensorrt-rtx", libraries="out"))
    repo.write("out/sitecustomize.py", witness)
    shutil.copy(parser, repo.root / "out")

    assert by_id(repo.check(), "conformance/test_abs").status == "passed"
    assert (tmp_path / "loaded").read_text().endswith(f"/built/{parser.name}")


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"build": "echo no compiler; false", "libraries": "out"}, "no compiler"),
        ({"build": "true"}, "needs `libraries`"),
        ({"libraries": "missing"}, "missing holds no libraries"),
        ({"pin": "missing.txt"}, "missing.txt is not there"),
        (
            {
                "build": "mkdir out; ln -s ../../../.. out/up; ln -s /bin/sh out/sh",
                "libraries": "out",
            },
            "outside the repository",
        ),
        ({"build": "mkdir out; echo > out/libnvinfer.so.10", "libraries": "out"}, "does not load"),
    ],
)
def test_libraries_that_cannot_be_made_fail_with_the_cause(repo, settings, words):
    failure = only_failure(repo.write("trtbot.yml", config(**settings)).check())
    assert failure.id == "conformance/libraries" and words in failure.message


def test_a_skip_rule_spares_a_case(repo):
    rule = {"match": "conformance/test_abs", "action": "skip", "reason": "slow"}
    report = repo.write("trtbot.yml", config(top={"rules": [rule]})).check()

    assert [r.id for r in having(report, "skipped")] == ["conformance/test_abs"]
    assert by_id(report, "conformance/test_neg").status == "passed"


def test_the_suite_is_off_unless_it_is_wanted(repo):
    report = repo.holding(healthy()).check(backend="ort-cpu")
    assert report.results and "conformance" not in {result.suite for result in report.results}
