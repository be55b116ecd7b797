"""What each release of standard TensorRT supports, by NVIDIA's documentation.

The sources are onnx-tensorrt's operator tables, and TensorRT's changelog and plugins up to 11.1.
A standard operator that TensorRT-RTX builds and that is not here is in every release from 10.0.
"""

from dataclasses import dataclass
from typing import Literal, NamedTuple, Self

from trt_ci.config.schema import Target
from trt_runner.backends.error_texts import FOLD
from trt_runner.backends.task import Task

Support = Literal["supported", "missing", "unknown"]


class Release(NamedTuple):
    major: int
    minor: int

    @classmethod
    def of(cls, version: str) -> Self:
        major, minor = version.split(".")[:2]
        return cls(int(major), int(minor))

    def __str__(self) -> str:
        return f"{self.major}.{self.minor}"

    @property
    def has_int64(self) -> bool:
        """Whether INT64 stays INT64. TensorRT 8 makes it INT32, in bindings too."""
        return self.major > 8

    @property
    def has_strong_typing(self) -> bool:
        return self.major > 8


def deployed_release(target: Target) -> Release | None:
    """Returns the release of standard TensorRT that the target names."""
    return Release.of(target.tensorrt) if target.tensorrt else None


@dataclass(frozen=True)
class Feature:
    """An operator, one form of an operator, or a plugin that ships with TensorRT."""

    name: str
    """Names it in a result's id."""
    title: str
    history: tuple[tuple[Release, Support], ...]
    """Each entry holds from its release until the next entry."""
    fix: str = "Rewrite it with other operators."
    in_rtx: bool = True
    plugin: bool = False
    doubt: str = ""
    """What is known about the releases in which its support is unknown."""
    deprecated: Release | None = None

    def support(self, release: Release) -> Support:
        release = max(release, self.history[0][0])
        return next(support for start, support in reversed(self.history) if start <= release)

    @property
    def first(self) -> Release | None:
        """The first release that is documented to support it."""
        return next((start for start, support in self.history if support == "supported"), None)

    @property
    def removed(self) -> Release | None:
        start, support = self.history[-1]
        return start if self.first and support == "missing" else None


def _history(*entries: tuple[str, Support]) -> tuple[tuple[Release, Support], ...]:
    return tuple((Release.of(version), support) for version, support in entries)


def _since(version: str, before: Support = "missing") -> tuple[tuple[Release, Support], ...]:
    return _history(("10.0", before), (version, "supported"))


def _operator(name: str, version: str, fix: str = Feature.fix, *, in_rtx: bool = True) -> Feature:
    return Feature(name, name, _since(version), fix, in_rtx)


def _plugin(name: str, *history: tuple[str, Support], deprecated: Release | None = None) -> Feature:
    return Feature(
        name,
        f"the plugin {name}",
        _history(*history),
        "Export without it, or build the plugin yourself and list it under the target's `plugins`.",
        in_rtx=False,
        plugin=True,
        doubt="Look for it in that release's list of plugins.",
        deprecated=deprecated,
    )


def _older_opset(opset: int) -> str:
    return f"Export with opset {opset} or lower, which spells it out in simpler operators."


_IN_BOTH_MAJORS: tuple[tuple[str, Support], ...] = (
    ("10.0", "unknown"),
    ("10.3", "supported"),
    ("11.2", "unknown"),
)
_LASTING_PLUGINS = """
    CropAndResizeDynamic CustomEmbLayerNormPluginDynamic CustomFCPluginDynamic
    CustomQKVToContextPluginDynamic CustomSkipLayerNormPluginDynamic DecodeBbox3DPlugin
    DetectionLayer_TRT DisentangledAttention_TRT FlattenConcat_TRT GenerateDetection_TRT
    GridAnchor_TRT GridAnchorRect_TRT GroupNormalizationPlugin InstanceNormalization_TRT
    ModulatedDeformConv2d MultilevelCropAndResize_TRT MultilevelProposeROI_TRT
    MultiscaleDeformableAttnPlugin_TRT PillarScatterPlugin PriorBox_TRT ProposalLayer_TRT
    PyramidROIAlign_TRT Region_TRT Reorg_TRT ResizeNearest_TRT ROIAlign_TRT RPROI_TRT
    VoxelGeneratorPlugin
"""
_REMOVED_PLUGINS = """
    BatchedNMS_TRT BatchedNMSDynamic_TRT BatchTilePlugin_TRT Clip_TRT CoordConvAC CropAndResize
    CustomGeluPluginDynamic LReLU_TRT NMS_TRT NMSDynamic_TRT Normalize_TRT Proposal
    ProposalDynamic SpecialSlice_TRT
"""

_STANDARD_OPERATORS = (
    *(_operator(n, "10.0", in_rtx=False) for n in ("NonZero", "NonMaxSuppression", "RoiAlign")),
    _operator("DeformConv", "10.1", "Rewrite it with GridSample.", in_rtx=False),
    *(
        _operator(f"{name}Window", "10.4", "Store the window as a constant.")
        for name in ("Blackman", "Hamming", "Hann")
    ),
    _operator("STFT", "10.5", "Compute it with a Conv, or before the model."),
    _operator("Attention", "10.14", _older_opset(22)),
    _operator("RMSNormalization", "10.15", _older_opset(22)),
    _operator("RotaryEmbedding", "10.15", _older_opset(22)),
    _operator("TensorScatter", "10.15", "Update the cache with ScatterND or Concat."),
    _operator("Swish", "11.0", "Write it as x * Sigmoid(x)."),
    *(
        Feature(
            name,
            name,
            _history(("10.0", "missing"), ("11.2", "unknown")),
            doubt="No release up to 11.1 has it.",
        )
        for name in ("CausalConvWithState", "LinearAttention")
    ),
)
_NVIDIA_OPERATORS = (
    *(_operator(name, "11.0") for name in ("TRT_Attention", "TRT_MoE", "TRT_KVCacheUpdate")),
    *(_plugin(name, *_IN_BOTH_MAJORS) for name in _LASTING_PLUGINS.split()),
    *(_plugin(n, ("10.0", "supported"), ("11.0", "missing")) for n in _REMOVED_PLUGINS.split()),
    _plugin("EfficientNMS_TRT", *_IN_BOTH_MAJORS, deprecated=Release(10, 12)),
    # Its own page says that 10.16 removed it, and the changelog that 11.0 did.
    _plugin(
        "EfficientNMS_ONNX_TRT", ("10.0", "supported"), ("10.16", "unknown"), ("11.0", "missing")
    ),
    _plugin("TopkLastDim", ("10.0", "missing"), ("11.1", "supported")),
)
STANDARD_OPERATORS = {feature.name: feature for feature in _STANDARD_OPERATORS}
NVIDIA_OPERATORS = {feature.name: feature for feature in _NVIDIA_OPERATORS}
"""The parser takes these from any domain."""

_COMPUTED_AXES = {
    "Slice": "10.3",
    "Pad": "10.4",
    "Squeeze": "10.7",
    "Unsqueeze": "10.7",
    "CumSum": "10.8",
}
_FORMS = (
    *(
        Feature(
            f"{name}-dynamic-axes",
            f"{name} with axes that are known only at run time",
            _since(version),
            "Make the axes constant.",
        )
        for name, version in _COMPUTED_AXES.items()
    ),
    *(
        Feature(
            f"{name}-computed-axes",
            f"{name} with axes that are computed from constants",
            _since(version, before="unknown"),
            FOLD,
            doubt=f"Before {version}, the axes must be an initializer.",
        )
        for name, version in _COMPUTED_AXES.items()
    ),
    Feature("scatter-reduction", "ScatterElements with a reduction", _since("10.0"), in_rtx=False),
    Feature(
        "mixed-batch-norm",
        "BatchNormalization with inputs of mixed types",
        _since("10.7", before="unknown"),
        "Give its input and its statistics one type.",
        doubt="Before 10.7, a strongly typed network rejects it.",
    ),
    Feature("fp4", "FP4 (FLOAT4E2M1)", _since("10.8"), "Quantize to INT4, INT8 or FP8."),
    Feature("mxfp8", "MXFP8", _since("10.12"), "Quantize to FP8 with float scales."),
    Feature(
        "integer-exponent",
        "Pow with an integer exponent",
        _since("10.8"),
        "Make the exponent a float, as in x ** 2.0.",
    ),
    Feature("integer-base", "Pow with an integer base", _since("10.12"), "Cast the base to float."),
    Feature(
        "group-norm-21",
        "GroupNormalization of opset 21",
        _since("10.9"),
        "Export with opset 20 or lower.",
    ),
    Feature(
        "einsum-form",
        "Einsum with an ellipsis, a diagonal or broadcasting",
        _since("10.12"),
        "Give each axis its own letter and size, or use MatMul.",
    ),
    Feature(
        "grid-sample-5d",
        "GridSample with 5-D input",
        _history(("10.0", "missing"), ("10.2", "unknown")),
        "Sample 4-D slices.",
        doubt="10.1 takes only 4-D input.",
    ),
    Feature(
        "cubic-resize",
        "Resize in cubic mode",
        _history(("10.0", "unknown")),
        "Use linear mode.",
        doubt="The operator table of 10.1 lists only nearest and linear.",
    ),
)
FORMS = {feature.name: feature for feature in _FORMS}


@dataclass(frozen=True)
class Mismatch:
    """A target deploys to another TensorRT than the one that builds here."""

    deployed: Release
    running: Release | None
    """None for TensorRT-RTX."""

    def lacks_here(self, feature: Feature) -> bool:
        """Whether a rejection by the running library is to be expected."""
        if self.running is None:
            return not feature.in_rtx
        return feature.support(self.running) != "supported"


def mismatch_of(task: Task) -> Mismatch | None:
    """None where the backend's own verdict stands. ONNX Runtime falls back, and so always does."""
    backend, deployed = task.environment.backend, task.target.tensorrt
    if not deployed or backend not in ("tensorrt", "tensorrt-rtx"):
        return None
    running = Release.of(task.environment.version) if backend == "tensorrt" else None
    return None if running == Release.of(deployed) else Mismatch(Release.of(deployed), running)
