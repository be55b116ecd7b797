"""The plugins that ship with standard TensorRT, and the rules for a node that names one."""

from collections.abc import Iterator, Sequence
from functools import cache

from trt_runner.backends.releases import KNOWN, Release, span
from trt_runner.suites.coverage.versions.rule import (
    Attribute,
    Condition,
    Either,
    Form,
    NoAttribute,
    Rule,
)

_SOURCE = "TensorRT's plugin/api/inferPlugin.cpp and each plugin's creator, at 8.5 to 11.1"
_LASTING = """
    CustomFCPluginDynamic DecodeBbox3DPlugin DetectionLayer_TRT EfficientNMS_TRT
    EfficientNMS_Explicit_TF_TRT EfficientNMS_Implicit_TF_TRT FlattenConcat_TRT
    GenerateDetection_TRT GridAnchor_TRT GridAnchorRect_TRT GroupNormalizationPlugin
    MultilevelCropAndResize_TRT MultilevelProposeROI_TRT PillarScatterPlugin PriorBox_TRT
    ProposalLayer_TRT PyramidROIAlign_TRT Region_TRT ResizeNearest_TRT RPROI_TRT
    VoxelGeneratorPlugin
"""
_GONE_IN_11 = """
    BatchedNMS_TRT BatchedNMSDynamic_TRT BatchTilePlugin_TRT Clip_TRT CoordConvAC CropAndResize
    CustomGeluPluginDynamic EfficientNMS_ONNX_TRT LReLU_TRT NMS_TRT NMSDynamic_TRT Normalize_TRT
    Proposal ProposalDynamic SpecialSlice_TRT
"""
_ONLY_IN_8_5 = "fMHA_V2 fMHCA GroupNorm LayerNorm SeqLen2Spatial SplitGeLU"

PLUGINS: dict[str, Sequence[str]] = {
    **dict.fromkeys(_LASTING.split(), ("8.5-",)),
    **dict.fromkeys(_GONE_IN_11.split(), ("8.5-10.16",)),
    **dict.fromkeys(_ONLY_IN_8_5.split(), ("8.5",)),
    "CropAndResizeDynamic": ("8.5-10.16", "10.12-"),
    "CustomEmbLayerNormPluginDynamic": (*["8.5-"] * 3, "10.4-", "10.4-", "10.6-"),
    "CustomQKVToContextPluginDynamic": (*["8.5-"] * 3, *["10.5-"] * 3),
    "CustomSkipLayerNormPluginDynamic": (*["8.5-"] * 4, *["10.4-"] * 4),
    "DisentangledAttention_TRT": ("8.5-", "10.11-"),
    "InstanceNormalization_TRT": ("8.5-", "8.6-", "10.2-"),
    "ModulatedDeformConv2d": ("8.6-", "10.11-"),
    "MultiscaleDeformableAttnPlugin_TRT": ("8.5-", "10.11-"),
    "Reorg_TRT": ("8.5-", "10.0-"),
    "ROIAlign_TRT": ("8.5-", "10.1-"),
    "TopkLastDim": ("11.0-",),
}
"""For each plugin, the releases that register its version 1, its version 2, and so on."""
_DEPRECATED = {"EfficientNMS_TRT": Release(10, 12)}


@cache
def plugin_rule(name: str) -> Rule:
    """Returns the rule for the releases that have no version of this plugin."""
    return Rule(
        id=name,
        operators=[name],
        title=f"the plugin {name}",
        releases=[release for release in KNOWN if release not in _shipping(name)],
        instead="Export without it, or build it yourself and list it under the target's `plugins`.",
        source=_SOURCE,
        rtx="lacks",
        deprecated=_DEPRECATED.get(name),
    )


def plugin_rules(name: str) -> Iterator[Rule]:
    """Yields a plugin's rules. The parser looks it up by name, version and namespace."""

    def lookup(id: str, what: str, when: list[Condition], releases: set[Release], fix: str) -> Rule:
        return Rule(
            id=f"{name}-{id}",
            operators=[name],
            when=when,
            title=f"the plugin {name} {what}",
            releases=sorted(releases & _shipping(name)),
            instead=fix,
            source=_SOURCE,
        )

    yield plugin_rule(name)
    versions = {str(number): set(span(text)) for number, text in enumerate(PLUGINS[name], 1)}
    choose = f"Set plugin_version to one that it has. Its versions are {', '.join(versions)}."
    other = Attribute("plugin_version", other_than=list(versions))
    yield lookup("version", "with that plugin_version", [other], set(KNOWN), choose)
    for version, having in versions.items():
        if lacking := _shipping(name) - having:
            named: Condition = Attribute("plugin_version", [version])
            if version == "1":
                named = Either([named, NoAttribute("plugin_version")])
            yield lookup(f"version-{version}", f"in version {version}", [named], lacking, choose)
    # From 10.10 the parser also tries the node's domain as the namespace.
    namespace = Attribute("plugin_namespace", other_than=[""])
    clear = 'Set plugin_namespace to "", where the plugins that ship with TensorRT are.'
    where = "with a plugin_namespace"
    yield lookup("namespace", where, [namespace], set(span("8.5-10.9")), clear)
    yield lookup("domain", where, [namespace, Form("own-domain")], set(span("10.10-")), clear)


def _shipping(name: str) -> set[Release]:
    return {release for text in PLUGINS[name] for release in span(text)}
