"""Finds what a repository deploys to: its TensorRT, and each model's build and Triton config."""

import re
from pathlib import PurePosixPath

from trt_ci.config.schema import Model
from trt_ci.config.target import KNOWN_TENSORRT, is_known_tensorrt
from trt_ci.errors import ConfigError
from trt_runner.backends.releases import Release
from trt_runner.check.build_scripts import with_shapes
from trt_runner.commands.init.sources import Sources, kind_of
from trt_runner.commands.init.text import Entry
from trt_runner.models.facts import ModelFacts
from trt_runner.workspace.build_scripts.formats import trtexec_commands
from trt_runner.workspace.build_scripts.script import plugins_of, script_of
from trt_runner.workspace.build_scripts.shell import UNKNOWN
from trt_runner.workspace.tree import Tree

_SCRIPTS = ("script", "makefile", "dockerfile")
_MAY_NAME_IT = re.compile(
    r"(docker|container)file[^/]*$|(requirements|constraints)([^/]*|/[^/]*)\.(txt|in)$"
    r"|compose[^/]*\.ya?ml$|(^|/)(pyproject\.toml|environment\.ya?ml)$",
    re.IGNORECASE,
)
_PINNED = re.compile(
    r"""(?<![\w-])(?:(?:python3-)?libnvinfer[\w-]*=|l4t-tensorrt:r|(?:TRT|TENSORRT)_VERSION[= ]["']?
    |(?i:tensorrt)(?:[-_](?:cu1\d|lean|dispatch|libs|bindings|dev))*\ *
    (?:==?|~=(?=\ *\d+\.\d+\.))\ *)
    (\d+\.\d+)""",
    re.VERBOSE,
)
# Triton's images for TensorRT-LLM and vLLM have other versions.
_IMAGE = re.compile(r"nvcr\.io/nvidia/(?:tensorrt|tritonserver|pytorch):(\d\d\.\d\d)-py3")
_IN_IMAGE = {
    **{f"24.{month:02}": f"10.{month - 5}" for month in range(5, 13)},
    **dict.fromkeys(("25.01", "25.02"), "10.8"),
    **dict.fromkeys(("25.03", "25.04"), "10.9"),
    "25.05": "10.10",
    "25.06": "10.11",
    **dict.fromkeys(("25.08", "25.09", "25.10"), "10.13"),
}


def tensorrt_versions(tree: Tree) -> tuple[dict[str, str], list[str]]:
    """Each version with a file that names it, the oldest first, and remarks on the rest."""
    versions, remarks = dict[Release, str](), dict[str, None]()
    for name in filter(_MAY_NAME_IT.search, tree.files):
        text = _expanded(re.sub(r"#.*", "", tree.text(name) or ""))
        # A package that is installed into an image takes the place of the image's own.
        pinned = [Release.of(version) for version in _PINNED.findall(text)]
        images = [] if any(release.major < 20 for release in pinned) else _IMAGE.findall(text)
        for release in (*pinned, *(Release.of(_IN_IMAGE[t]) for t in images if t in _IN_IMAGE)):
            if not is_known_tensorrt(*release):
                remarks[f"{name} names TensorRT {release}. trtbot knows {KNOWN_TENSORRT}."] = None
            elif release.major < 20:  # Above that, a variable holds an image's year and month.
                versions.setdefault(release, name)
        for tag in (tag for tag in images if tag not in _IN_IMAGE):
            remark = (
                f"{name} uses NVIDIA's {tag} image. Give its TensorRT as a target's `tensorrt`."
            )
            remarks[remark] = None
    return {str(release): versions[release] for release in sorted(versions)}, list(remarks)


def with_trtexec(sources: Sources, model: Model, facts: ModelFacts) -> tuple[Model, Entry]:
    """Returns the model with the shapes of a trtexec line that builds it, and its keys for that.

    A script is named, so that each side's own line counts. A page's or workflow's line is copied.
    """
    remarks, name = [], PurePosixPath(model.path).name
    for path in sorted(sources.documents, key=lambda path: kind_of(path) not in _SCRIPTS):
        text = sources.shell_text(path)
        words = (word for command in trtexec_commands(path, text) for word in command.words)
        built = [re.split("[=/]", word)[-1] for word in words if word.startswith("--onnx=")]
        if name not in built and not any(map(UNKNOWN.search, built)):
            continue
        try:
            script = script_of(sources.tree.but(patch={path: text.encode()}), path, model.path)
            list(plugins_of(script, sources.tree, []))
            sized, misfits = with_shapes(model, script, facts)
        except ConfigError as error:
            remarks.append(f"A trtexec line was not used. {error}")
            continue
        place, is_script = f"{path}:{script.line}", kind_of(path) in _SCRIPTS
        if misfits:
            remarks.append(f"The trtexec line at {place} does not fit: {'; '.join(misfits)}.")
        # A script that is meant for this very file is named even so, and then fails the check.
        if is_script and (name in built or not misfits):
            remark = " ".join([*remarks, f"Shapes and precisions are those of {place}."])
            return model if misfits else sized, Entry(path=model.path, trtexec=path, remark=remark)
        if not (misfits or sized.profiles or sized.inputs):
            ranges = sized.dims.items()
            return sized, Entry(
                path=model.path,
                settings=[
                    (["dims", k], [d.min, d.opt, d.max])
                    for k, d in ranges
                    if not isinstance(d, str)
                ],
                precisions=script.build.precisions,
                remark=" ".join([*remarks, f"Shapes and precisions are copied from {place}."]),
            )
    return model, Entry(path=model.path, remark=" ".join(remarks[:2]))


def triton_config(tree: Tree, path: str, facts: ModelFacts) -> str | None:
    """The one config elsewhere in the repository that serves a model with these tensors."""
    tensors = [f'"{spec.name}"' for spec in (*facts.inputs, *facts.outputs)]
    configs = {n: tree.text(n) or "" for n in tree.files if PurePosixPath(n).name == "config.pbtxt"}
    found = [
        name
        for name, text in configs.items()
        if re.search(r'"(tensorrt|onnxruntime)', text) and all(each in text for each in tensors)
    ]
    around = any(PurePosixPath(path).is_relative_to(PurePosixPath(n).parent) for n in found)
    return found[0] if len(found) == 1 and not around else None


def _expanded(text: str) -> str:
    """With the defaults of a Dockerfile's arguments in place."""
    values = dict(re.findall(r"""^ *ARG +(\w+)=["']?([^\s"']+)""", text, re.MULTILINE))
    return re.sub(r"\$\{?(\w+)\}?", lambda use: values.get(use[1], use[0]), text)
