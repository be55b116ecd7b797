"""What cures an export's usual failures, and what the user can do about the others."""

import posixpath
import re
from dataclasses import dataclass

from trt_runner.commands.init.sources import Sources
from trt_runner.commands.init.trial import Trial


@dataclass(frozen=True)
class Setting:
    """A variable that lets a script run as it did for its author."""

    sign: re.Pattern[str]
    """What an export prints that fails without it."""
    remark: str


LEGACY_EXPORT = "TRTBOT_LEGACY_EXPORT=1"
SETTINGS = {
    "TRTBOT_CUDA_AS_CPU=1": Setting(
        re.compile(
            r"no NVIDIA driver|not compiled with CUDA|No CUDA GPUs|_cuda_setDevice"
            r"|deserialize object on (a )?CUDA device"
        ),
        "The export names a GPU. TRTBOT_CUDA_AS_CPU=1 runs it on the CPU where there is none.",
    ),
    "TORCH_FORCE_NO_WEIGHTS_ONLY_LOAD=1": Setting(
        re.compile(r"Weights only load failed|Cannot use .*weights_only=True"),
        "PyTorch 2.6 and later refuse the checkpoint, since loading it runs code. "
        "TORCH_FORCE_NO_WEIGHTS_ONLY_LOAD=1 allows that, as `weights_only=False` would.",
    ),
    LEGACY_EXPORT: Setting(
        re.compile(
            r"\[torch\.onnx\]|onnx[./]_internal[./]exporter|## Exception summary"
            r"|export\(\) (got an unexpected keyword|takes from)"
            r"|'torch\.onnx' has no attribute '_export'"
            r"|'numpy' has no attribute '(int|float|object)'"
        ),
        f"The export fails on this PyTorch or NumPy as it is written. {LEGACY_EXPORT} gives it the "
        "TorchScript exporter, the default before PyTorch 2.9, and the names that were removed. To "
        "do without it, pin the versions that you export with, or update the script.",
    ),
}


def next_step(trial: Trial, sources: Sources) -> str:
    """Returns what the user can do about a failure that nothing cured, or nothing."""
    again = "Then remove the draft, and run `trtbot init` again."
    if written := trial.left_behind:
        return (
            f"It had written {written[-1]} by then. If that is the file that you ship, put the "
            "steps that follow behind an option, since an export must end with status 0."
        )
    if module := trial.missing_module:
        return (
            f"Install `{module}` in your environment, or if the export does not use it, import it "
            f"only where it is used. {again}"
        )
    for path in trial.absent_weights:
        address = rf"https?://[^\s\"'()<>]+/{re.escape(posixpath.basename(path))}"
        links = ((name, re.search(address, sources.text(name))) for name in sources.documents)
        link = next((f" {name} links to {found[0]}." for name, found in links if found), "")
        return f"It needs {path}, which is not here.{link} Put your checkpoint there. {again}"
    if trial.miscalled:
        return 'Remove the draft, and give the right call: trtbot init --export "COMMAND"'
    return ""
