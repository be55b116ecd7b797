"""What trtbot tells of a program without loading it. Its own Python has no PyTorch."""

import subprocess
import zipfile

import pytest

from tests.support.programs import TRTBOT
from tests.support.repository import by_id, having, healthy, only_failure
from trt_ci.config.file import models_found
from trt_ci.config.schema import Model
from trt_ci.results import Node
from trt_runner.backends import torch_versions
from trt_runner.backends.worker.backend import Placement
from trt_runner.execution.user_code.child import calling
from trt_runner.models.facts import ModelFile
from trt_runner.models.profiles import shape_profiles
from trt_runner.models.pt2 import inspection, symbols
from trt_runner.models.pt2.graph import ProgramGraph
from trt_runner.suites.coverage import program_messages
from trt_runner.suites.step import Step


@pytest.fixture(autouse=True)
def no_active_python(monkeypatch):
    monkeypatch.delenv("VIRTUAL_ENV", raising=False)


def read(file):
    return inspection.inspect(ModelFile(root=file.parent, file=file, shown=file.name))


def rewritten(source, file, change):
    with zipfile.ZipFile(source) as old, zipfile.ZipFile(file, "w") as new:
        for name in old.namelist():
            new.writestr(f"other/{name.partition('/')[2]}", change(name, old.read(name)))
    return file


def holding(repo, exported, name, top=None, **settings):
    repo.write("m.pt2", (exported / f"{name}.pt2").read_bytes())
    return repo.configure(top, path="m.pt2", **settings)


def test_the_interface_goes_by_names_that_an_export_keeps(exported):
    facts = read(exported / "head/tokens.pt2").facts
    assert [(spec.name, spec.describe(), spec.table) for spec in facts.inputs + facts.outputs] == [
        ("ids", "int64[ids:0, ids:1]", 50),
        ("mask", "int64[ids:0, ids:1]", None),
        ("logits", "float32[ids:0, 3]", None),
        ("best", "int64[ids:0, 1]", None),
    ]
    assert [spec.name for spec in read(exported / "head/relu.pt2").facts.outputs] == ["output0"]


@pytest.mark.parametrize(
    ("program", "dims", "expected"),
    [
        ("tokens", {}, {"ids:0": (1, 2, 4, 1), "ids:1": (1, 6, 12, 1)}),
        ("tokens", {"mask:1": [2, 4, 99]}, {"ids:0": (1, 2, 4, 1), "ids:1": (2, 4, 12, 1)}),
        ("derived", {}, {"x:0": (2, 2, 4, 1), "x:1": (8, 16, 32, 4)}),
        (
            "derived",
            {"x:0": [1, 8, 64], "x:1": [4, 16, 32]},
            {"x:0": (1, 8, 64, 1), "x:1": (4, 16, 32, 4)},
        ),
    ],
)
def test_dims_default_to_the_programs_ranges_and_stay_inside(exported, program, dims, expected):
    facts = read(exported / f"head/{program}.pt2").facts
    [profile] = shape_profiles(facts, Model(path="m.pt2", dims=dims))
    assert {
        name: tuple(dim.model_dump().values()) for name, dim in profile.dims.items()
    } == expected


def test_parameters_and_flops_are_counted_from_the_stored_sizes(exported):
    graph = ProgramGraph(exported / "head/tokens.pt2")
    assert graph.count_parameters() == 50 * 8 + 8 * 3 + 3
    flops = graph.flops({"ids": (3, 5), "mask": (3, 5)})
    assert (flops.total, flops.uncounted) == (2 * (2 * 3 * 5 * 5 * 8 + 3 * 8 * 3), set())


def test_a_size_is_parsed_and_never_run():
    size = "FloorDiv(Add(Symbol('s7', integer=True), Integer(-1)), Integer(2))"
    assert symbols.value_of(size, {"s7": 9}) == 4
    assert symbols.formula_of(size, {"s7": "x:0"}) == "(x:0 + (0 - 1)) // 2"
    assert symbols.value_of(size, {}) is symbols.value_of("exit(1)", {}) is None


def test_folders_and_symbols_are_no_part_of_the_identity_but_a_weight_is(exported, tmp_path):
    def moved(_, content):
        return content.replace(bytes(exported), b"/elsewhere").replace(b"s77", b"s12")

    def retrained(name, content):
        return content[::-1] if name.endswith("weight_0") else content

    source = exported / "base/dense.pt2"
    same, other = (rewritten(source, tmp_path / f"{f.__name__}.pt2", f) for f in (moved, retrained))
    assert read(source).identity == read(same).identity != read(other).identity
    assert inspection.difference(source, same) == ""
    assert inspection.difference(source, other) == "its weights"
    assert inspection.difference(source, exported / "head/relu.pt2") == "its nodes"


def test_a_program_from_a_gpu_is_loaded_from_a_copy_for_the_cpu(exported, tmp_path):
    def on_gpu(_, content):
        return content.replace(b'"type": "cpu", "index": null', b'"type": "cuda", "index": 0')

    file = rewritten(exported / "base/dense.pt2", tmp_path / "gpu.pt2", on_gpu)
    ProgramGraph(file).archive.write_for_cpu(copy := tmp_path / "copy.pt2")
    assert b'"cuda"' in file.read_bytes() and b'"cuda"' not in copy.read_bytes()


def test_a_file_that_is_no_program_is_named_for_what_it_is(exported, tmp_path):
    source, file = exported / "base/dense.pt2", tmp_path / "m.pt2"
    assert read(file).kind == "missing-file"
    file.write_text("version https://git-lfs.github.com/spec/v1\n")
    assert read(file).kind == "LFS-pointer"
    file.write_bytes(source.read_bytes()[:2000])
    assert read(file).kind == "invalid-program"
    rewritten(source, file, lambda _, content: content.replace(b'"major": 8', b'"major": 9'))
    assert read(file).kind == "schema-version"
    with zipfile.ZipFile(file, "w") as archive:
        archive.writestr("m/data/aotinductor/model/kernel.so", "")
    assert "AOTInductor" in read(file).problem


def test_without_the_library_nothing_is_green_and_the_message_says_what_to_install(repo, exported):
    report = holding(repo, exported, "base/dense").commit().check("main")
    [error] = having(report, "error")
    assert report.exit_status == 3 and "torch-tensorrt-rtx==2.14" in error.message
    assert {result.evidence for result in having(report, "passed")} == {"static"}


@pytest.mark.parametrize(
    ("versions", "gpu", "words"),
    [
        ({"torch-tensorrt-rtx": "2.14.0", "tensorrt-rtx": "1.6"}, None, ""),
        ({"torch-tensorrt-rtx": "2.15.0", "tensorrt-rtx": "1.7"}, None, "not 2.15.0"),
        ({"torch-tensorrt-rtx": "2.15.0", "tensorrt-rtx": "1.7"}, "L4", ""),
        ({"torch-tensorrt": "2.14.0", "tensorrt": "11.1"}, None, "needs a GPU"),
        ({}, "L4", "lacks Torch-TensorRT"),
    ],
)
def test_private_functions_are_used_only_in_the_tested_versions(versions, gpu, words):
    environment = torch_versions.environment_of(versions | {"torch": "2.14.1"}, gpu)
    obstacle = torch_versions.obstacle(environment)
    assert words in obstacle and bool(words) == bool(obstacle)


def test_another_version_of_pytorch_makes_it_another_model(repo, exported):
    def with_torch(version):
        metadata = f"Name: torch\nVersion: {version}\n"
        repo.write("site/torch-2.dist-info/METADATA", metadata)
        return holding(
            repo, exported, "base/dense", {"targets": {"t": {"env": {"PYTHONPATH": "site"}}}}
        )

    with_torch("2.14.0").commit()
    assert not repo.check("main", suites=["load"]).models[0].changed
    report = with_torch("2.14.1").check("main", suites=["load"])
    assert report.models[0].changed and report.environment.torch == "2.14.1"


@pytest.mark.parametrize("dims", [{"x:0": [1, 2, 8]}, {"x:1": [8, 16, 32]}])
def test_a_profile_outside_the_programs_range_fails(repo, exported, dims):
    failure = only_failure(
        holding(repo, exported, "base/dense", dims=dims).check(suites=["contract"])
    )
    assert failure.id == f"m/contract/dim/{next(iter(dims))}/range"
    assert failure.location.path == "trtbot.yml"


@pytest.mark.parametrize(("dims", "status"), [({}, "failed"), ({"x:0": [1, 2, 3]}, "warned")])
def test_a_narrower_range_fails_where_it_loses_sizes_in_use(repo, exported, dims, status):
    holding(repo, exported, "base/dense", dims=dims).commit()
    report = holding(repo, exported, "head/narrow", dims=dims).check("main", suites=["contract"])
    result = by_id(report, "m/contract/dim/x:0/narrowed")
    assert result.status == status and "from 1–4 to 1–3" in result.message


def test_the_same_tensors_in_another_call_break_the_contract(repo, exported):
    holding(repo, exported, "base/dense").commit()
    failure = only_failure(
        holding(repo, exported, "head/wrapped").check("main", suites=["contract"])
    )
    assert failure.id == "m/contract/call/changed"
    assert "(Tensor) -> Tensor to forward(Tensor, 2.0) -> [Tensor]" in failure.message


def test_a_reference_with_the_exported_parameters_gets_the_exported_call(exported):
    facts = read(exported / "head/nested.pt2").facts
    feed = {spec.name: spec.name for spec in facts.inputs}

    def as_exported(x, scale, unused=None, mask=None, past=None):
        return x, scale, mask, past

    assert calling.Model(as_exported, facts.arguments)(feed) == (
        "x",
        2.0,
        "mask",
        {"k": ["past_k_0"]},
    )
    assert calling.Model(lambda *row: row, facts.arguments)(feed) == ("x", "past_k_0", "mask")


def test_a_named_backend_never_passes_the_other_format(repo, exported):
    failure = only_failure(holding(repo, exported, "base/dense").check(backend="ort-cpu"))
    assert "takes only ONNX models" in failure.message
    report = repo.holding(healthy()).commit().check("main", backend="torch-tensorrt")
    assert report.exit_status == 3 and "only .pt2 files" in having(report, "error")[0].message


def test_int8_is_an_error_and_not_a_silent_pass(repo, exported):
    report = holding(repo, exported, "base/dense", precisions=["int8"]).check(suites=["load"])
    assert by_id(report, "m/load/int8").status == "error"


def test_init_finds_a_program_with_its_ranges_and_its_export(repo, exported, monkeypatch):
    monkeypatch.setenv("PIP_NO_INDEX", "1")
    repo.write("net.py", (exported / "net.py").read_text())
    repo.write("tokens.pt2", (exported / "head/tokens.pt2").read_bytes()).commit()
    done = subprocess.run([TRTBOT, "init"], cwd=repo.root, check=True, capture_output=True)
    assert b"I will install" not in done.stderr
    text = (repo.root / "trtbot.yml").read_text()
    assert "path: tokens.pt2" in text and "[1, 6, 12]" in text and "python net.py" in text
    assert repo.check(suites=["contract"]).exit_status == 0


def test_a_program_takes_no_name_from_an_onnx_model():
    found = models_found(["a/m.pt2", "b/m.onnx"])
    assert {name: model.path for name, model in found.items()} == {
        "m": "b/m.onnx",
        "m.pt2": "a/m.pt2",
    }


def test_a_target_that_forbids_fallback_fails_at_its_node():
    outside = [Node(name="lgamma", operator="aten.lgamma.default")]
    step, placement = Step(model="m", suite="coverage"), Placement(4, 2, outside)
    result = program_messages.fallback(step, placement, allowed=False, built=True)
    assert (result.status, result.nodes) == ("failed", outside)
    assert "4/5 nodes in 2 engines" in result.message


@pytest.mark.parametrize(
    ("reason", "nothing", "advice"),
    [
        ("AttributeError: 'NoneType' object has no attribute 'target'", False, "only tensors"),
        ("no node converts", True, "operators that fall back"),
    ],
)
def test_a_rejection_with_no_node_gives_its_known_cause(reason, nothing, advice):
    step = Step(model="m", suite="coverage")
    assert (
        advice in program_messages.does_not_compile(step, reason, 1, all_fall_back=nothing).message
    )
