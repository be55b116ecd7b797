"""One entry of the config's ``targets``."""

import re
from typing import Annotated

from pydantic import BeforeValidator, Field, model_validator
from typing_extensions import Self

from trt_ci.config.fields import AnyCase, Label, OneOrMore, RepoPath, Section
from trt_ci.vocabulary import BackendName

KNOWN_TENSORRT = "8.5, 8.6 and from 10.0 on"


def is_known_tensorrt(major: int, minor: int) -> bool:
    """Whether a target may name this release. 9.x was never generally available."""
    return major >= 10 or (major, minor) in ((8, 5), (8, 6))


def _tensorrt_version(value: object) -> str:
    text = str(value).strip()
    if not (found := re.fullmatch(r"([0-9]{1,2})\.([0-9]{1,2})(\.[0-9]{1,4}){0,2}", text)):
        raise ValueError(f'{text[:40]!r} is no TensorRT version; write it like "10.3"')
    if not is_known_tensorrt(int(found[1]), int(found[2])):
        raise ValueError(f"trtbot knows standard TensorRT {KNOWN_TENSORRT}, not {text}")
    if isinstance(value, float) and text.endswith(".1"):
        raise ValueError(
            f'YAML reads {text} and {text}0 as one number; write "{text}" or "{text}0"'
        )
    return text


TensorRTVersion = Annotated[
    str, BeforeValidator(_tensorrt_version, json_schema_input_type=str | float)
]


class Target(Section):
    """Where and with what the models are checked. Each target is one check run."""

    runs_on: Label | None = None
    """A runner label. Default: any runner."""
    backend: AnyCase[BackendName] = "auto"
    tensorrt: TensorRTVersion | None = None
    """The standard TensorRT that this target deploys to: "8.5", "8.6", or "10.0" on."""
    weakly_typed: bool = False
    """Before TensorRT 11: build FP16 and BF16 with builder flags, as `trtexec --fp16` does."""
    gpu: bool = False
    """Never pass without executing on a GPU."""
    needs: OneOrMore[str] = []
    """Targets that must pass first."""
    env: dict[Annotated[str, Field(pattern=r"^[A-Za-z_][A-Za-z0-9_]*$")], str] = {}
    plugins: OneOrMore[RepoPath] = []
    """TensorRT plugin libraries to load."""
    exclude_ops: OneOrMore[str] = []
    """For ort-tensorrt and torch-tensorrt: operator types to keep off TensorRT."""
    allow_fallback: bool = True
    """For ort-tensorrt and torch-tensorrt: whether any node may run outside TensorRT."""
    keep_gpu_memory: bool = False
    """Raise the CUDA memory pool's release threshold. This can exhaust the GPU's memory."""

    @model_validator(mode="after")
    def _can_execute(self) -> Self:
        if self.gpu and self.backend == "ort-cpu":
            raise ValueError("ort-cpu never runs on a GPU; drop gpu: true or change the backend")
        return self

    @model_validator(mode="after")
    def _has_precision_flags(self) -> Self:
        if self.weakly_typed and self.tensorrt and not self.tensorrt.startswith(("8.", "10.")):
            raise ValueError(
                f"TensorRT {self.tensorrt} has no precision flags; drop weakly_typed, and deploy "
                "the models that `trtbot check --save` writes"
            )
        return self
