"""What a ``trtexec`` command builds. The flags are those of its sampleOptions.cpp, up to 11.1."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field

from trt_ci.vocabulary import Conversion
from trt_runner.workspace.build_scripts.shell import UNKNOWN, Command, as_written

Shape = tuple[int, ...]
Profile = dict[str, tuple[Shape, Shape, Shape]]
"""Min, opt and max of each input. For a shape input they are its values."""

_PRECISIONS: dict[str, list[Conversion]] = {
    "fp16": ["fp16"],
    "bf16": ["bf16"],
    "int8": ["int8"],
    "best": ["fp16", "int8"],
}
_SHAPES = ("minShapes", "optShapes", "maxShapes", "shapes")
_PLUGINS = ("plugins", "staticPlugins", "dynamicPlugins", "setPluginsToSerialize")
_PINS = ("precisionConstraints", "layerPrecisions")
_READ = {*_PRECISIONS, *_SHAPES, *_PLUGINS, *_PINS, "profile"}
# They decide how an engine is tuned, stored, run or shown, or follow from the file's own types.
_HARMLESS = re.compile(
    r"""onnx|saveEngine|stronglyTyped|fp8|int4|noTF32|layerOutputTypes|explicit(Batch|Precision)
    |workspace|memPoolSize|builderOptimizationLevel|max(Tactics|AuxStreams)|tacticSources|heuristic
    |(min|avg)Timing|timingCacheFile|no(Builder|Compilation)Cache|errorOnTimingCacheMiss|preview
    |tilingOptimizationLevel|l2LimitForTiling|hardwareCompatibilityLevel|runtimePlatform|vc
    |versionCompatible|excludeLeanRuntime|refit|strip(All)?Weights|weightless|tempdir
    |tempfileControls|allowWeightStreaming|weightStreamingBudget|monitorMemory|allowGPUFallback
    |skipInference|buildOnly|device|verbose|v|profilingVerbosity|nvtxMode|(dump|export)[A-Z]\w+
    |iterations|warmUp|duration|(sleep|idle)Time|avgRuns|percentile|(infS|s)treams|threads
    |exposeDMA|(no|include)DataTransfers|(use|no)(CudaGraph|SpinWait)|useManagedMemory|useProfile
    |separateProfileRun|time(Deserialize|Refit)|persistentCacheRatio|allocationStrategy|loadInputs
    |(min|opt|max)ShapesCalib|calibProfile|useRuntime|leanDLLPath""",
    re.VERBOSE,
)
_HARMLESS_VALUES = re.compile(r"--sparsity=(en|dis)able|--(in|out)putIOFormats=(fp32:chw,?)+")


class FlagError(ValueError):
    """A flag that matters has a value that cannot be worked out."""


@dataclass
class Build:
    profiles: list[Profile] = field(default_factory=list)
    precisions: list[Conversion] = field(default_factory=list)
    """Those that it allows beside FP32."""
    keep_fp32: list[str] = field(default_factory=list)
    plugins: list[str] = field(default_factory=list)
    """As written, so a folder may be unknown."""
    not_understood: list[str] = field(default_factory=list)


def build_of(command: Command) -> Build:
    """Raises ``FlagError``."""
    build, pins = Build(), dict.fromkeys(_PINS, "")
    shapes: dict[str, dict[str, dict[str, Shape]]] = {}
    profile = "0"
    for word in command.words:
        name, _, value = word.lstrip("-").partition("=")
        needed = value.rpartition("/")[2] if name in _PLUGINS else word
        in_doubt = list(map(as_written, UNKNOWN.findall(needed)))
        if in_doubt and (name in _READ or UNKNOWN.search(name)):
            raise FlagError(
                f"the value of {in_doubt[0]} in {as_written(word)} cannot be worked "
                "out without running the script. Give it a value or a default there"
            )
        if name == "profile":
            profile = value
        elif name in _SHAPES:
            shapes.setdefault(profile, {})[name] = dict(_shapes(word, value))
        elif name in _PLUGINS:
            build.plugins.append(value)
        elif name in _PINS:
            pins[name] = value
        elif name in _PRECISIONS:
            build.precisions += _PRECISIONS[name]
        elif not (in_doubt or _HARMLESS.fullmatch(name) or _HARMLESS_VALUES.fullmatch(word)):
            build.not_understood.append(as_written(word))
    build.profiles = [_profile(given) for given in shapes.values()] or [{}]
    if "--stronglyTyped" in command.words:
        build.precisions.clear()  # trtexec warns, and keeps the file's own types.
    # Without this, trtexec ignores the layers' precisions.
    if pins["precisionConstraints"] in ("obey", "prefer"):
        layers = dict(_entries(pins["layerPrecisions"]))
        build.keep_fp32 = [name for name, precision in layers.items() if precision == "fp32"]
        others = [name for name in layers if name != "*" and layers[name] != "fp32"]
        if "*" in build.keep_fp32 and others:
            # The few layers in a lower precision cannot be stated, so all are checked in it.
            build.keep_fp32.remove("*")
            build.not_understood.append("--layerPrecisions with *:fp32 beside other precisions")
    return build


def _entries(text: str) -> Iterator[tuple[str, str]]:
    for entry in filter(None, text.split(",")):
        name, _, value = entry.rpartition(":")
        yield name.strip("'\""), value


def _shapes(word: str, text: str) -> Iterator[tuple[str, Shape]]:
    for name, sizes in _entries(text):
        if not (name and re.fullmatch(r"(-?\d{1,12}(x-?\d{1,12})*)?|scalar", sizes)):
            raise FlagError(f"{word} is not of the form INPUT:1x3x224x224")
        yield name, tuple(map(int, re.findall(r"-?\d+", sizes)))


def _profile(given: dict[str, dict[str, Shape]]) -> Profile:
    """Fills in the corners that the command leaves out, as trtexec does."""
    low, opt, high, usual = (given.get(flag, {}) for flag in _SHAPES)
    profile = {name: (shape, shape, shape) for name, shape in usual.items() if not opt | low | high}
    corners = low or opt or high, opt or high or low, high or opt or low
    for name in opt | low | high:
        if len({len(corner[name]) if name in corner else -1 for corner in corners}) > 1:
            raise FlagError(f"min, opt and max do not each give {name} a shape of the same rank")
        profile[name] = corners[0][name], corners[1][name], corners[2][name]
    return profile
