"""Finds the modules that a script imports, and the packages that are known to hold them."""

import ast
import posixpath
import re
from collections.abc import Iterator

from packaging.utils import canonicalize_name

from trt_runner.commands.init.sources import Sources

_NAMED_ALIKE = """
accelerate addict albumentations click coremltools cython datasets diffusers easydict
efficientnet_pytorch einops fire ftfy future fvcore gdown h5py huggingface_hub imageio imgaug
ipython joblib kornia librosa lightning lmdb loguru matplotlib ml_collections natsort networkx numba
numpy omegaconf onnx onnx_graphsurgeon onnxconverter_common onnxmltools onnxoptimizer onnxruntime
onnxscript onnxsim onnxslim packaging pandas prettytable psutil ptflops pyclipper pycocotools
pydantic pytorch_lightning regex requests rich safetensors scipy seaborn segmentation_models_pytorch
sentencepiece shapely six soundfile sympy tabulate tensorboard tensorboardx tensorflow termcolor
terminaltables thop timm tokenizers toml torch torchaudio torchinfo torchmetrics torchstat
torchsummary torchvision tqdm transformers typer typing_extensions ultralytics wandb yacs
"""
_KNOWN = {name: name.replace("_", "-") for name in _NAMED_ALIKE.split()} | {
    "cv2": "opencv-python-headless",  # The usual one needs libGL, which servers lack.
    "hydra": "hydra-core",
    "pil": "pillow",
    "pkg_resources": "setuptools<81",
    "skimage": "scikit-image",
    "sklearn": "scikit-learn",
    "yaml": "pyyaml",
}
"""Anyone can publish a package under a module's name, so no other name is guessed."""
_VARIANTS = {
    "cv2": r"opencv(-contrib)?-python(-headless)?",
    "onnxruntime": "onnxruntime(-gpu)?",
    "onnxsim": "onnxsim|onnx-simplifier",
    "pkg_resources": "",
    "tensorboard": "tensorboard|tb-nightly",
}


def known_package(module: str) -> str | None:
    return _KNOWN.get(module.lower())


def holds(package: str, module: str) -> bool:
    """Whether a package is named like one that has this module."""
    name = re.escape(known_package(module) or canonicalize_name(module))
    like = _VARIANTS.get(module, f"(py|python-)?{name}(-py|-python)?")
    return bool(re.fullmatch(like, canonicalize_name(package)))


def outside_imports(sources: Sources, script: str) -> list[str]:
    """Returns the modules from elsewhere that a script and the repository's modules load."""
    roots = dict.fromkeys([posixpath.dirname(script), *usual_roots(script)])
    # A script that lacks one of these may go on without it, and write another model.
    later = re.findall(
        r"(?m)^\s+(?:import|from) (onnx(?:sim|slim|runtime)?)\b", sources.text(script)
    )
    files, found = [script], set(later)
    for file in files:
        for level, name in _imports(sources.text(file)):
            parts = name.split(".")
            stems = ["/".join(parts[: n + 1]) for n in range(len(parts))]
            own = [
                posixpath.normpath(posixpath.join(root, stem + end))
                for root in ([file + "/.." * level] if level else roots)
                for stem in stems
                for end in (".py", "/__init__.py")
            ]
            own = list(filter(sources.has, own))
            files += [each for each in dict.fromkeys(own) if each not in files]
            if not (own or level):
                found.add("tensorboard" if "utils.tensorboard" in name else parts[0])
    return sorted(found)


def usual_roots(script: str) -> list[str]:
    """Returns the folders that a script's author may have had on the module path."""
    above = [script[: slash.start()] for slash in re.finditer("/", script)]
    return [".", "src", "lib", *reversed(above)]


def _imports(text: str) -> Iterator[tuple[int, str]]:
    """Yields the level and the full name of each import that is under no condition."""
    try:
        body = ast.parse(text).body
    except (SyntaxError, ValueError, RecursionError):
        return
    for node in body:
        if isinstance(node, ast.Import):
            yield from ((0, each.name) for each in node.names)
        elif isinstance(node, ast.ImportFrom):
            start = f"{node.module}." if node.module else ""
            yield from ((node.level, start + each.name) for each in node.names)
