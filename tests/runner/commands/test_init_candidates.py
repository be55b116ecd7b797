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
]  # fmt: skip


@pytest.mark.parametrize(("files", "expected"), CASES)
def test_the_exports_that_run_unasked(tmp_path, files, expected):
    found = candidates(sources_of(tmp_path, USUAL | files))
    assert [str(one.ways[0]) for one in found if one.likely] == expected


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
    python = Packages(sources_of(tmp_path, files), "export.py", "README.md").declared(modules)
    assert (python and python.model_dump(exclude_defaults=True)) == expected


def test_a_command_with_no_known_script_gets_the_list_at_the_root(tmp_path):
    files = {
        "README.md": "```sh\npip install -r requirements.txt -r bench/requirements.txt\n```",
        **dict.fromkeys(("requirements.txt", "train.py"), ""),
        **dict.fromkeys(("bench/requirements.txt", "bench/run.py"), ""),
    }
    python = Packages(sources_of(tmp_path, files), "", "").declared()
    assert python.requirements == ["requirements.txt"]


def test_a_package_may_be_named_only_in_a_line_of_the_readme(tmp_path):
    files = {"README.md": "```sh\npip install -U onnx 'onnx-simplifier>=0.4'\n```"}
    packages = Packages(sources_of(tmp_path, files), "export.py", "README.md")
    found = list(map(packages.package, ("onnxsim", "install", "cv2")))
    assert found == ["onnx-simplifier", None, None]
