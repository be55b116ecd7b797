"""What is read from an export's output. The tracebacks come from a real Python."""

import subprocess
import sys

import pytest

from trt_runner.models.tracebacks import raised_in
from trt_runner.models.tracer_warnings import tracer_warnings

FILES = ("export.py", "net.py", "wrap.py", "src/pkg/layers.py")
NET = "def forward(x):\n    return 1 / x\n"
IN_NET = ("ZeroDivisionError", "division by zero", "net.py:2")


def read(output):
    places = lambda each: [f"{frame.path}:{frame.line}" for frame in each.frames]  # noqa: E731
    return [(each.type, each.message, *places(each)[-1:]) for each in raised_in(output, FILES)]


def caught(handler):
    return f"try:\n    net.forward(0)\nexcept Exception as error:\n    {handler}\n"


@pytest.fixture
def output_of(tmp_path):
    def run(script, command="{python} export.py"):
        (tmp_path / "net.py").write_text(NET)
        (tmp_path / "export.py").write_text(f"import atexit, net, sys, traceback\n{script}")
        wrapper = (
            "import subprocess, sys\nsubprocess.run([sys.executable, 'export.py'], check=True)"
        )
        (tmp_path / "wrap.py").write_text(wrapper)
        (tmp_path / "Makefile").write_text(f"all:\n\t{sys.executable} export.py\n")
        line = f"exec 2>&1; {command.format(python=sys.executable)}"
        return subprocess.run(line, shell=True, cwd=tmp_path, text=True, capture_output=True).stdout

    return run


@pytest.mark.parametrize(
    "command",
    [
        "{python} export.py",
        "{python} -m export",
        "make",
        "{python} wrap.py",
        "{python} export.py || (echo; seq 500)",
        "{python} export.py 2>&1 | sed 's/^/[rank0]: /'",
    ],
)
def test_the_exception_is_found_through_any_wrapper(output_of, command):
    assert read(output_of("net.forward(0)", command)) == [IN_NET]


@pytest.mark.parametrize(
    ("script", "expected"),
    [
        (caught("raise OSError(f'Step 1 of 3.\\n\\n{error}') from error"), [IN_NET]),
        (caught("raise OSError('no') from error"), [IN_NET, ("OSError", "no", "export.py:5")]),
        (caught("raise OSError('no')"), [("OSError", "no", "export.py:5"), IN_NET]),
        (caught("traceback.print_exc()") + "assert 0", [("AssertionError", "", "export.py:6")]),
        (caught("traceback.print_exc(); sys.exit(1)"), [IN_NET]),
        ("atexit.register(lambda: [][0])\nnet.forward(0)", [IN_NET]),
        ("x = = 1", [("SyntaxError", "invalid syntax", "export.py:2")]),
        ("raise OSError('a\\nb\\n\\nc')", [("OSError", "a\nb", "export.py:2")]),
        ("sys.exit('Error: no weights')", []),
    ],
)
def test_the_cause_leads_and_what_only_repeats_it_is_left_out(output_of, script, expected):
    assert read(output_of(script)) == expected


def test_an_operator_that_the_exporter_lacks_is_traced_to_its_line_in_the_printed_graph():
    output = """Torch IR graph at exception: graph(%0 : Float(2, 4)):
  %7 : Float(2, 4) = aten::asin(%0), scope: net.Net:: # net.py:8:0
  %8 : Float(2, 4) = aten::asinh(%7), scope: net.Net:: # net.py:9:0
Traceback (most recent call last):
  File "export.py", line 7, in <module>
  File "/python/lib/python3.11/site-packages/torch/onnx/net.py", line 1795, in _run
torch.onnx.errors.UnsupportedOperatorError: Exporting the operator 'aten::asinh' is not supported
"""
    [raised] = raised_in(output, FILES)
    assert [(f.path, f.line) for f in raised.frames] == [("export.py", 7), ("net.py", 9)]


def test_a_tracer_warning_is_the_repositorys_own_also_where_its_package_is_installed():
    printed = ["tools/../net.py", "/v/site-packages/pkg/layers.py", "/v/site-packages/torch/net.py"]
    output = "".join(f"{path}:3: TracerWarning: Baked. More.\n  int(n)\n" for path in printed * 2)
    assert [(w.place, w.is_own, w.text, w.code) for w in tracer_warnings(output, FILES)] == [
        ("net.py:3", True, "Baked", "int(n)"),
        ("src/pkg/layers.py:3", True, "Baked", "int(n)"),
        ("torch/net.py:3", False, "Baked", "int(n)"),
    ]


def test_a_tracers_message_comes_without_its_dump_of_the_graph(output_of):
    text = "No such mode  [Caused by the value 'x defined in (%x : Float(2), scope: Net::)'.]"
    assert read(output_of(f"raise ValueError({text!r})"))[0][1] == "No such mode"
