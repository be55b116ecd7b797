"""A model is checked as its repository's own trtexec line builds it."""

import pytest

from tests.support.repository import assert_quiet, by_id, having, model, normal, only_failure
from trt_ci.errors import ConfigError
from trt_runner.workspace.build_scripts.flags import Build
from trt_runner.workspace.build_scripts.script import plugins_of, script_of
from trt_runner.workspace.tree import Tree

SHAPES = "--minShapes=x:1x4 --optShapes=x:4x4 --maxShapes=x:16x4"
PROFILE = {"x": ((1, 4), (4, 4), (16, 4))}
FILES = {
    "continued.sh": "#!/bin/sh\r\n# trtexec --onnx=m.onnx --int8\r\n"
    "/usr/src/tensorrt/bin/trtexec --onnx=out/m.onnx \\\r\n  --minShapes=x:1x4 \\\r\n"
    "  --optShapes='x':4x4 --maxShapes=\"x:16x4\" --fp16 > build.log 2>&1 # --int8\r\n",
    "variables.sh": """set -e; cd "$(dirname "$0")"
        export WIDTH=4 HALF=8; MAX=${1:-$((HALF * 2))}; : "${NAME:=m}"
        FLAGS="--minShapes=x:1x$WIDTH --optShapes=x:4x${WIDTH}"; FLAGS+=" --fp16"
        echo trtexec --onnx=m.onnx --int8
        "${TRTEXEC:-trtexec}" --onnx="$PWD/$NAME.onnx" $FLAGS --maxShapes=x:${MAX}x4 "$@" | tee log
        """,
    "array.sh": f"""build() {{
        local args=(
          --onnx="$1"  # the model
          {SHAPES})
        args+=(--fp16)
        $TRT_EXEC "${{args[@]}}" || exit 1
        }}""",
    "loop.sh": f"""for name in other m; do for flag in "" --fp16; do
        if [ ! -f $name.plan ]; then trtexec --onnx=$name.onnx {SHAPES} $flag; fi; done; done
        trtexec --onnx=other.onnx --int8; trtexec --loadEngine=m.plan --shapes=x:2x4""",
    "stages.sh": """if [ $stage -le 3 ]; then MAX=16; F=--fp16
        "$1" --onnx=m.onnx --minShapes=x:1x4 --optShapes=x:4x4 --maxShapes=x:${MAX}x4 $F; fi""",
    "unended.sh": f"trtexec --onnx=m.onnx {SHAPES} --fp16 \\",
    "docker.sh": f'docker run image bash -cx "cd /w && trtexec --onnx=m.onnx {SHAPES} --fp16"',
    "function.sh": f"""n=m; log() {{ local n=$1; echo "$n"; }}
        function build {{ local file=$1; shift; trtexec --onnx=$file {SHAPES} "$@"; }}
        main() {{ log start; build other.onnx --int8; build "$n.onnx" $F; }}; F=--fp16; main "$@"
        """,
    "options.sh": f"""TYPE=fp16 INT8=0; declare -a more=()
        while [[ $# -gt 0 ]]; do case "$1" in -t|--type) TYPE=$2; shift;; *) exit 1;; esac; done
        while getopts i o; do INT8=1; done; for a in "$@"; do TYPE=$a; done
        case $TYPE in
          fp32) F= ;;
          half | fp16) F=--fp16 ;;
          *) F=--best
        esac
        [ "$INT8" -eq 1 ] && more+=(--int8)
        if [ $TYPE = fp32 ]; then trtexec --onnx=m.onnx --bf16
        elif [[ -n $F ]]; then trtexec --onnx=m.onnx {SHAPES} $F "${{more[@]}}"
        else trtexec --onnx=m.onnx --int8; fi""",
    "early exit.sh": f"""trtexec --onnx=m.onnx {SHAPES}; grep -q Nano board && exit
        trtexec --onnx=m.onnx {SHAPES} --fp16""",
    "switched off.sh": f"ON=0; if [ $ON = 1 ]; then trtexec --onnx=m.onnx {SHAPES} --fp16; fi",
    "expansions.sh": """S=x:Nx4; HALF=1; INT8=; cd build && N=16 && A=1 sudo $BIN --onnx=m.onnx \\
        --minShapes=${S/N/1} --optShapes=${S//N/4} --maxShapes=${S//N/${N:?}} \\
        ${HALF:+--fp16} ${INT8:+--int8}""",
    "usage.sh": f"""cat <<-EOF\n  Don't run\n\ttrtexec --onnx=m.onnx --best
\tEOF\nssh orin <<'END'\ntrtexec --onnx=m.onnx {SHAPES} --fp16\nEND\necho 'done'""",
    "remote.sh": f'ssh orin "cd models && trtexec --onnx=m.onnx {SHAPES} --fp16"',
    "dockerfile.sh": f"trtexec --onnx=m.onnx {SHAPES} --fp16; exit; trtexec --onnx=m.onnx --int8",
    "conditions.mk": f"""TYPE ?= fp16\nifeq ($(TYPE),int8)\nF = --int8\nelse ifneq ($(TYPE), fp32)
F = --fp16\nelse\nF =\nendif\nall:\n\ttrtexec --onnx=m.onnx {SHAPES} $(F)""",
    "targets.mk": f"""F = {SHAPES}\nm.plan: F += --fp16\nn.plan: F += --int8
m.plan: m.onnx\n\ttrtexec --onnx=$< $(F)\nn.plan: n.onnx\n\ttrtexec --onnx=$< $(F)""",
    "Makefile": """MAX ?= 16\nMAX ?= 32\nSHAPES = --minShapes=x:1x$(W) \\\n  --optShapes=x:4x${W}
W := 4 # wide\nFLAGS := --fp16\nFLAGS += --maxShapes=x:$(MAX)x4\nOUT := $(shell pwd)\n
$(OUT)/%.plan: $(OUT)/%.onnx\n\t@mkdir -p $$(dirname $@)
\t@trtexec --onnx=$< --saveEngine=$@ \\\n\t  $(SHAPES) $(FLAGS)\n""",
    "Dockerfile": """FROM tensorrt\nARG MAX=16\nENV MODEL /models/m.onnx\nENV A=1 FLAGS="--fp16"
RUN --mount=type=cache,target=/c apt-get update && \\\n    # build it
    trtexec --onnx=$MODEL $FLAGS \\\n --minShapes=x:1x4 --optShapes=x:4x4 --maxShapes=x:${MAX}x4""",
    "exec.Dockerfile": 'FROM t\nCMD ["trtexec", "--onnx=m.onnx", "--fp16", "'
    + '", "'.join(SHAPES.split())
    + '"]',
    "heredoc.Dockerfile": f"FROM t\nRUN <<EOF\nF=--fp16\ntrtexec --onnx=m.onnx $F {SHAPES}\nEOF\n",
}


@pytest.fixture
def read(tmp_path):
    def read(text, name="build.sh", files=()):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_bytes(text if isinstance(text, bytes) else text.encode())
        read.tree = Tree(root=tmp_path, files=[name, *files])
        return script_of(read.tree, name, "out/m.onnx")

    return read


@pytest.mark.parametrize("name", FILES)
def test_a_line_is_read_as_people_write_it(read, name):
    assert read(FILES[name], name).build == Build([PROFILE], ["fp16"])


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("deploy/b.sh", '. "$(dirname "$0")/sizes.env"; trtexec --onnx=m.onnx --shapes=x:${N:-1}'),
        ("deploy/Makefile", "N=1\ninclude sizes.env\na:\n\ttrtexec --onnx=m.onnx --shapes=x:$N"),
    ],
)
def test_an_included_file_sets_values(read, tmp_path, name, text):
    (tmp_path / "deploy").mkdir()
    (tmp_path / "deploy/sizes.env").write_bytes(b"N=7\r\n")
    assert read(text, name, ["sizes.env", "deploy/sizes.env"]).build == Build([{"x": ((7,),) * 3}])


@pytest.mark.parametrize("text", ["f() { f; f; f; }; f", ". b.sh; . b.sh", "if a; then\n" * 2000])
def test_a_script_with_no_end_is_still_read(read, text):
    assert read(f"{text}\ntrtexec --onnx=m.onnx", "b.sh").build == Build([{}])


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "gbk"])
def test_a_script_saved_on_windows_opens(read, encoding):
    text = f"trtexec --onnx=m.onnx {SHAPES}  # 引擎"
    assert read(text.encode(encoding)).build == Build([PROFILE])


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        ("--shapes=x:2x4", Build([{"x": ((2, 4),) * 3}])),
        ("--minShapes=x:1 --maxShapes=x:9 --shapes=x:2", Build([{"x": ((1,), (9,), (9,))}])),
        ("--optShapes=\"'in:0':3,s:scalar\"", Build([{"in:0": ((3,),) * 3, "s": ((),) * 3}])),
        (
            "--profile=0 --optShapes=x:1 --profile=1 --optShapes=x:2",
            Build([{"x": ((1,),) * 3}, {"x": ((2,),) * 3}]),
        ),
        (
            "--best --workspace=$MEMORY --dumpProfile --sparsity=enable",
            Build([{}], ["fp16", "int8"]),
        ),
        ("--fp16 --layerPrecisions=a:fp32", Build([{}], ["fp16"])),
        (
            "--fp16 --precisionConstraints=obey --layerPrecisions=*:fp16,/norm/*:fp32",
            Build([{}], ["fp16"], ["/norm/*"]),
        ),
        ("--stronglyTyped --fp16", Build([{}])),
        ("--useDLACore=0 --shiny", Build([{}], not_understood=["--useDLACore=0", "--shiny"])),
    ],
)
def test_flags_mean_what_they_do_to_trtexec(read, flags, expected):
    assert read(f"trtexec --onnx=m.onnx {flags}").build == expected


@pytest.mark.parametrize(
    ("text", "name", "words"),
    [
        ("\ntrtexec --onnx=m.onnx --optShapes=x:${N}x4", "b.sh", "b.sh:2: the value of $N in"),
        ("trtexec --onnx=m.onnx $(cat flags)", "b.sh", "the value of $(cat flags)"),
        ("if gpu; then F=--fp16; fi; trtexec --onnx=m.onnx $F", "b.sh", "the value of $F"),
        (
            "ifdef A\nN = 2\nendif\nall:\n\ttrtexec --onnx=m.onnx --shapes=x:$(N)",
            "Makefile",
            "of $N",
        ),
        ("N = $(N)$(N)\nall:\n\ttrtexec --onnx=m.onnx --shapes=x:$(N)", "Makefile", "of $(N)"),
        ("A=a\n" + "A=$A$A$A\n" * 60 + "trtexec --onnx=m.onnx $A", "b.sh", "the value of $A"),
        ("trtexec --onnx=m.onnx --shapes=1,4", "b.sh", "is not of the form"),
        ("trtexec --onnx=m.onnx --minShapes=x:1 --maxShapes=y:2", "b.sh", "do not each give"),
        ('F=; [ -n "$1" ] && F=--int8; trtexec --onnx=m.onnx $F', "b.sh", "the value of $F"),
        ("case $1 in a) F=--fp16;; *) trtexec --onnx=m.onnx $F;; esac", "b.sh", "the value of $F"),
        ("N=1; read -p Batch N; trtexec --onnx=m.onnx --shapes=x:$N", "b.sh", "the value of $N"),
        ("F=; grep Orin a || F=--int8; trtexec --onnx=m.onnx $F", "b.sh", "the value of $F"),
        ("m.%.plan:\n\ttrtexec --onnx=m.onnx --$*", "Makefile", "the value of $*"),
        ("F=\nhalf: F=--fp16\nhalf: a\na:\n\ttrtexec --onnx=m.onnx $F", "Makefile", "of $F"),
        ("trtexec --onnx=n.onnx", "b.sh", "no trtexec line builds out/m.onnx. It builds n.onnx"),
    ],
)
def test_what_cannot_be_worked_out_is_named(read, text, name, words):
    with pytest.raises(ConfigError) as caught:
        read(text, name)
    assert words in str(caught.value)


def test_plugins_are_placed_in_the_repository(read):
    flags = "--plugins=../lib/a.so --staticPlugins=$DIR/b.so --dynamicPlugins=build/c.so"
    script = read(f"trtexec --onnx=m.onnx {flags}", "deploy/b.sh", ["lib/a.so", "x/a.so", "y/b.so"])
    assert list(plugins_of(script, read.tree, [])) == ["lib/a.so", "y/b.so", "build/c.so"]
    script = read("trtexec --onnx=m.onnx --plugins=/opt/d.so")
    assert not list(plugins_of(script, read.tree, ["out/d.so"]))
    with pytest.raises(ConfigError, match=r"the plugin /opt/d\.so cannot be placed"):
        list(plugins_of(script, read.tree, []))


def table(rows, batch="batch"):
    text = f"""g (float[{batch}, 4] x, float[{batch}, 4] z) => (float[{batch}, 4] y) {{
        n = Shape<end = 1>(x) t = Slice(w, zero, n, zero) [add] h = Add(x, t) y = Add(h, z) }}"""
    return model(text, w=normal(rows, 4), zero=[0])


def line(largest, more=""):
    ends = zip(("min", "opt", "max"), (1, 4, largest), strict=True)
    shapes = " ".join(f"--{end}Shapes=x:{n}x4,z:{n}x4" for end, n in ends)
    return f"trtexec --onnx=m.onnx {shapes} {more}\n"


@pytest.fixture
def scripted(repo):
    return repo.holding(table(16), trtexec="build.sh").write("build.sh", line(16)).commit()


def test_each_side_is_checked_with_its_own_line(scripted):
    def check(text):
        return scripted.write("build.sh", text).check("main", suites=["shapes", "accuracy"])

    assert_quiet(report := check(line(16, "--saveEngine=elsewhere --fp16")))
    assert by_id(report, "m/accuracy/fp16/estimate").status == "passed"
    assert "fails where batch is above 16" in only_failure(check(line(32))).message
    assert only_failure(check(line(8))).id == "config/models/m/dims/batch"
    [warning] = having(check(line(16, "--useDLACore=0")), "warned")
    assert "build.sh:1 has --useDLACore=0" in warning.message


def test_a_model_that_no_longer_fits_the_line_is_a_regression(scripted):
    report = scripted.write("m.onnx", table(16, batch=1)).check("main", suites=["shapes"])
    found = by_id(report, "m/shapes/trtexec")
    assert found.blocks and "it gives x as 1x4, 4x4, 16x4, and that input is" in found.message


def test_a_model_that_turns_static_no_longer_takes_the_lines_shapes(repo):
    repo.holding(table(16, batch=2), trtexec="b.sh").write("b.sh", "trtexec --onnx=m.onnx")
    assert_quiet(repo.check(suites=["shapes"]))
    report = repo.write("b.sh", "trtexec --onnx=m.onnx --shapes=x:2x4").check(suites=["shapes"])
    assert "rejects for a model with no dynamic axis" in only_failure(report).message


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"dims": {"batch": [1, 4, 8]}}, "gives batch as [1, 4, 16], and the config's `dims` as"),
        ({"precisions": ["fp16"]}, "gives `precisions` as fp32, and the config as fp16"),
        ({"keep_fp32": ["add"]}, "gives `keep_fp32` as none"),
        ({"trtexec": "gone.sh"}, "gone.sh:1: this `trtexec` script cannot be read"),
    ],
)
def test_a_key_that_contradicts_the_line_is_an_error(scripted, settings, words):
    report = scripted.configure(**{"trtexec": "build.sh"} | settings).check(suites=["shapes"])
    assert report.exit_status == 2 and words in report.results[0].message


def test_naming_a_script_in_place_of_equal_keys_asks_no_less(repo):
    repo.holding(table(16), dims={"batch": [1, 4, 16]}).write("build.sh", line(16)).commit()
    assert_quiet(repo.configure(trtexec="build.sh").check("main", suites=["shapes"]))
    same = {"trtexec": "build.sh", "dims": {"batch": [1, 4, 16]}}
    assert_quiet(repo.configure(**same).check("main", suites=["shapes"]))
