"""Decides how much of each side's tree a check can read. In doubt, that is all of it."""

from pydantic import BaseModel

from trt_runner.check.sides import Sides
from trt_runner.workspace.model_files import calls_code, data_files
from trt_runner.workspace.side import Side
from trt_runner.workspace.triton_layout import need_layout

# The keys whose files are known by name. One that is not listed here takes the whole tree.
_CONFIG_KEYS = {"python", "models", "targets", "suites", "rules"}
_MODEL_KEYS = {
    *("path", "export", "depends_on", "trtexec", "triton", "samples", "dataset"),
    *("dims", "profiles", "inputs", "precisions", "keep_fp32", "tolerance"),
    *("drift", "budget", "probes"),
}


def need_files(sides: Sides) -> None:
    """Asks the trees for the files that the configs name. Exports and the loader ask for more."""
    for side in sides.both:
        if sides.needs_of(side) or _may_read_anything(side):
            side.tree.contents.need_all()
    for side in sides.both:
        models = side.models.values()
        side.tree.contents.need(*(model.path for model in models), *data_files(models))
        for model in models:
            need_layout(side.tree, model)


def _may_read_anything(side: Side) -> bool:
    return (
        _has_other_keys(side.config, _CONFIG_KEYS)
        or bool(side.target.plugins or side.target.env)
        or any(
            calls_code(model)
            or _has_other_keys(model, _MODEL_KEYS)
            or not model.path.lower().endswith(".onnx")
            for model in side.models.values()
        )
    )


def _has_other_keys(section: BaseModel, known: set[str]) -> bool:
    return any(getattr(section, key) for key in section.model_fields_set - known)
