"""Which commands `trtbot init` takes for exports, and which packages for theirs. Nothing runs."""

import pytest

from tests.support.repository import Repository
from trt_runner.commands.init.candidates import candidates
from trt_runner.commands.init.packages import Packages
from trt_runner.commands.init.sources import Sources
from trt_runner.workspace.git.local import working_tree

EXPORTS = "torch.onnx.export(net, x, path)\n"
TRAINS = "loss.backward()\n" + EXPORTS
USUAL = {"export.py": EXPORTS, "runs/best.pt": "", "infer.py": "import onnxruntime"}
WORKFLOW = """jobs:
  a:
    steps:
      - run: echo it's time
      - working-directory: tools
        run: >
          python3.11 convert.py
          --opset ${{ matrix.opset }} --half
"""


def sources_of(tmp_path, files):
    repo = Repository(tmp_path)
    for name, text in files.items():
        repo.write(name, text)
    return Sources(working_tree(repo.root))


def readme(*lines):
    return {"README.md": "Don't skip this.\n\n```sh\n" + "\n".join(lines) + "\n```\n"}


def script(*lines):
    return {"export.py": "\n".join([*lines, EXPORTS])}


def options(*declared):
    return script(*(f"parser.add_argument({each})" for each in declared))


CASES = [
    (readme("$ python3 export.py \\", "  --half  # it's fast"), ["python export.py --half"]),
    (readme("python infer.py --model m.onnx", "python export.py -x"), ["python export.py -x"]),
    (readme("CUDA_VISIBLE_DEVICES=1 A='b c' python export.py"), ["A='b c' python export.py"]),
    (readme("uv run --extra onnx export.py 'a;b'"), ["python export.py 'a;b'"]),
    (
        readme("python export.py --ckpt <your checkpoint> [--half] --out /tmp/net.onnx"),
        ["python export.py --ckpt runs/best.pt --out net.onnx"],
    ),
    (
        readme("python export.py --weights=path/to/w.pth --opset $OPSET --output_dir ~/x/"),
        ["python export.py --weights=runs/best.pt --output_dir onnx"],
    ),
    (
        readme("python export.py a.onnx", "python export.py a.onnx -h", "python export.py b.onnx"),
        ["python export.py a.onnx", "python export.py b.onnx"],
    ),
    (
        readme("git clone x && cd x/tools", "python convert.py") | {"tools/convert.py": EXPORTS},
        ["cd tools && python convert.py"],
    ),
    (readme("python -m net.out -v") | {"src/net/out.py": EXPORTS}, ["python -m net.out -v"]),
    (readme("optimum-cli export onnx -m a/b out"), ["optimum-cli export onnx -m a/b out"]),
    (readme("python export.py --push-to-hub", "python export.py -q"), ["python export.py -q"]),
    (readme("python train.py", "python train.py --onnx") | {"train.py": TRAINS},
     ["python train.py --onnx"]),
    (readme("python demo.py", "python demo.py --onnx") | {"demo.py": EXPORTS},
     ["python demo.py --onnx"]),
    (readme("python export_trt.py --onnx m.onnx") | {"export_trt.py": ""}, ["python export.py"]),
    ({"README.md": "Run `python export.py -q`, then `make`."}, ["python export.py -q"]),
    ({"README.rst": "Export::\n\n    $ python export.py -q\n"}, ["python export.py -q"]),
    (
        {".github/workflows/ci.yml": WORKFLOW, "tools/convert.py": EXPORTS},
        ["cd tools && python convert.py --half"],
    ),
    ({"Makefile": "onnx: runs/best.pt\n\tmkdir -p a\n\t$(PYTHON) export.py\n"}, ["make onnx"]),
    (readme("make onnx N=2") | {"Makefile": "onnx:\n\tpython export.py $(N)\n"}, ["make onnx N=2"]),
    ({"Makefile": "N = 2\nonnx: train\n\tpython export.py $(N)\n"}, ["python export.py 2"]),
    ({"go.sh": "set -e\npython export.py -q\n"}, ["bash go.sh"]),
    ({"go.sh": "python export.py -q\nscp m.onnx host:\n"}, ["python export.py -q"]),
    (
        options("'-w', '--weights', required=True", "'--output', required=True", "'--opset'"),
        ["python export.py --weights runs/best.pt --output model.onnx"],
    ),
    (
        options("'checkpoint'", "'--format', choices=['pt', 'onnx']", "'--model-type'"),
        ["python export.py runs/best.pt --format onnx"],
    ),
    (options("'--ckpt', default='runs/best.pt'", "'--out', default='m.onnx'"),
     ["python export.py"]),
    (options("'--include', default=['engine'], help='onnx, engine'"),
     ["python export.py --include onnx"]),
    (readme("python export.py --model weight_file --net slim or big -q") | {"w/Slim_2.pt": ""},
     ["python export.py --model w/Slim_2.pt --net slim -q"]),
    (readme("python to_onnx.py --net slim") | {"to_onnx.py": "save('a.onnx')", "export.py": ""},
     ["python to_onnx.py --net slim"]),
    ({"export.py": "torch.onnx._export(net, x, path)"}, ["python export.py"]),
    (options("'--out', default='/data/m.onnx'"), ["python export.py --out m.onnx"]),
    (script("@click.option('--ckpt')", "def main(): ..."),
     ["python export.py --ckpt runs/best.pt"]),
    (
        script("def main(ckpt, output, opset=18): ...", "fire.Fire(main)"),
        ["python export.py runs/best.pt model.onnx"],
    ),
    (script("weights = sys.argv[1]"), ["python export.py runs/best.pt"]),
    ({"export.py": "", "train.py": TRAINS, "tests/test_it.py": EXPORTS}, []),
    ({"export.py": "def save():\n    " + EXPORTS}, []),
    ({".github/workflows/a.yml": "a: &a [*a", "README.md": "```\ncd\npython\n'"},
     ["python export.py"]),
    (readme("python export.py --help"), ["python export.py"]),
    (readme("python export.py --onnx2trt --fp16_trt"), ["python export.py"]),
    (readme("python export.py --include engine onnx --device 0"),
     ["python export.py --include onnx --device cpu"]),
    (readme("python export.py --tflite --onnx -q --coreml"), ["python export.py --onnx -q"]),
    (options("'--model-dir', default=''"), ["python export.py"]),
    (options("'--device', default='cuda:0'"), ["python export.py --device cpu"]),
    (readme("python convert.py -q") | {"tools/convert.py": EXPORTS},
     ["cd tools && python convert.py -q"]),
    (readme("python export.py path/to/m.pth classes") | options("'net'", "'classes', default=2"),
     ["python export.py runs/best.pt 2"]),
    (readme("python export.py -c configs/det_<size>.yml")
     | dict.fromkeys(("configs/a.yml", "configs/det_s.yml"), ""),
     ["python export.py -c configs/det_s.yml"]),
    (options("'config'") | dict.fromkeys(("configs/a.py", "configs/slim.py", "slim_9.pth"), ""),
     ["python export.py configs/slim.py"]),
    (options("'--weights'", "'--network', default='mobile'") | {"w/mobilenet.pt": ""},
     ["python export.py --weights w/mobilenet.pt"]),
    ({"tests.py": EXPORTS} | readme("python tests.py"), ["python export.py"]),
    ({"export.py": "", "a/export.py": EXPORTS, "b/to_onnx.py": EXPORTS}, ["python b/to_onnx.py"]),
    ({"README.md": "<pre><code>python export.py -n &lt;n&gt; -q</code></pre>"},
     ["python export.py -q"]),
    ({"export.py": "", "torch2ncnn.py": EXPORTS, "a2trt.py": EXPORTS}, ["python torch2ncnn.py"]),
    (readme("python export.py --weights 权重路径"), ["python export.py --weights runs/best.pt"]),
]  # fmt: skip


@pytest.mark.parametrize(("files", "expected"), CASES)
def test_the_exports_that_run_unasked(tmp_path, files, expected):
    found = candidates(sources_of(tmp_path, USUAL | files))
    assert [str(one.ways[0]) for one in found if one.likely] == expected


@pytest.mark.parametrize(
    ("declared", "later"),
    [("", ["python export.py"]), (", required=True", []), (", default='gone.pth'", [])],
)
def test_only_an_optional_checkpoint_that_is_absent_is_dropped(tmp_path, declared, later):
    files = readme("python export.py -r m.pth") | options(f"'-r', '--resume'{declared}")
    [found] = candidates(sources_of(tmp_path, files))
    assert list(map(str, found.ways)) == ["python export.py -r m.pth", *later]


def test_a_module_that_happens_to_export_is_no_spare(tmp_path):
    files = readme("python export.py m.pth") | dict.fromkeys(
        ("export.py", "net.py", "to_onnx.py"), EXPORTS
    )
    spare = candidates(sources_of(tmp_path, files))[0].spare
    assert list(map(str, spare)) == ["python to_onnx.py", "python export.py"]


def environments(tmp_path, files, modules=(), script="export.py"):
    found = Packages(sources_of(tmp_path, files), script, "README.md").environments(list(modules))
    return {kind: python.model_dump(exclude_defaults=True) for kind, python in found.items()}


PROJECT = {
    "pyproject.toml": """[project]
name = "net"
dependencies = ["torch"]
optional-dependencies = {dev = ["ruff", "PyYAML"], onnx = ["onnx"], image = ["opencv_python"]}
[dependency-groups]
ship = ["einops"]
"""
}
LISTS = {"requirements.txt": "torch", "requirements/export.txt": "onnxsim==1  # small"}


@pytest.mark.parametrize(
    ("files", "modules", "expected"),
    [
        (PROJECT, [], {"project": "."}),
        (PROJECT, ["cv2", "einops"], {"project": ".", "extras": ["image"], "groups": ["ship"]}),
        (
            PROJECT | readme("pip install -e '.[dev,onnx]'"),
            [],
            {"project": ".", "extras": ["onnx"]},
        ),
        (PROJECT | readme("pip install net[image]"), [], {"project": ".", "extras": ["image"]}),
        (PROJECT | readme("uv sync --group=ship"), [], {"project": ".", "groups": ["ship"]}),
        (LISTS, [], {"requirements": ["requirements.txt"]}),
        (LISTS, ["onnxsim"], {"requirements": list(LISTS)}),
        (
            LISTS | readme("python -m pip install -r requirements/export.txt"),
            [],
            {"requirements": ["requirements/export.txt"]},
        ),
        (
            {"requirements-onnx.txt": "einops==1".encode("utf-16")},
            ["einops"],
            {"requirements": ["requirements-onnx.txt"]},
        ),
        ({}, ["torch"], None),
        (
            {
                "README.md": "```sh\npip install -r requirements.txt\n"
                "pip install -r tools/benchmark/requirements.txt\n```",
                "requirements.txt": "torch",
                "tools/benchmark/requirements.txt": "tensorrt",
                "tools/benchmark/run.py": "",
            },
            ["torch"],
            {"requirements": ["requirements.txt"]},
        ),
    ],
)
def test_the_packages_that_a_repository_declares(tmp_path, files, modules, expected):
    assert environments(tmp_path, files, modules).get("declared") == expected


def test_a_command_with_no_known_script_gets_the_list_at_the_root(tmp_path):
    files = {
        "README.md": "```sh\npip install -r requirements.txt -r bench/requirements.txt\n```",
        **dict.fromkeys(("requirements.txt", "train.py"), ""),
        **dict.fromkeys(("bench/requirements.txt", "bench/run.py"), ""),
    }
    assert environments(tmp_path, files, script="")["declared"] == {
        "requirements": ["requirements.txt"]
    }


def test_a_package_may_be_named_only_in_a_line_of_the_readme(tmp_path):
    files = {"README.md": "```sh\npip install -U onnx 'pyrare>=0.4'\n```"}
    packages = Packages(sources_of(tmp_path, files), "export.py", "README.md")
    assert list(map(packages.package, ("rare", "install", "other"))) == ["pyrare", None, None]


@pytest.mark.parametrize(
    "files",
    [
        {"requirements.txt": "rare @ git+http://127.0.0.1/rare"},
        {"requirements.txt": "--index-url http://127.0.0.1/simple\nrare"},
        {"pyproject.toml": "project.dependencies = ['rare']\ntool.uv.sources.rare.path = 'a'"},
        readme("pip install rare -i http://127.0.0.1/simple"),
        readme("pip install -e rare"),
    ],
)
def test_a_package_from_a_source_of_its_own_is_not_taken_from_the_usual_index(tmp_path, files):
    assert Packages(sources_of(tmp_path, files), "export.py", "README.md").package("rare") is None


IMPORTS = {
    "export.py": "import os, torch, unheard_of\nfrom nets import head\nif 0:\n    import timm",
    "nets/__init__.py": "from .body import Body",
    "nets/body.py": "import cv2",
    "nets/head.py": "from yaml import load\ntry:\n    import thop\nexcept ImportError:\n    pass",
    "nets/unused.py": "import pandas",
}


def test_all_imports_are_found_at_once_and_old_pins_have_a_way_out(tmp_path):
    files = IMPORTS | {"requirements.txt": "torch==1.9.0+cu111\nopencv_python\nwandb"}
    assert environments(tmp_path, files) == {
        "declared": {"requirements": ["requirements.txt"], "packages": ["onnx", "pyyaml"]},
        "pinned": {"packages": ["onnx", "opencv-python-headless", "pyyaml", "torch==1.9.0"]},
        "newest": {"packages": ["onnx", "opencv-python-headless", "pyyaml", "torch"]},
    }


def test_a_list_with_packages_for_a_gpu_gives_only_its_versions(tmp_path):
    found = environments(tmp_path, script("import torch") | {"requirements.txt": "torch>2\npycuda"})
    assert next(iter(found.values())) == {"packages": ["onnx", "onnxscript", "torch>2"]}


@pytest.mark.parametrize(
    ("code", "pin", "expected"),
    [("", "", False), ("", ">=1.7", False), ("", ">=2.10", True), ("f(dynamo=True)", "", True)],
)
def test_a_project_may_be_written_for_the_dynamo_exporter(tmp_path, code, pin, expected):
    sources = sources_of(tmp_path, script(code) | {"requirements.txt": f"torch{pin}"})
    assert Packages(sources, "export.py", "").expects_dynamo == expected
