"""Decides how much of each side's tree a check can read. In doubt, that is all of it."""

from pydantic import BaseModel

from trt_ci.vocabulary import SUITES, SuiteName
from trt_runner.check.sides import Sides
from trt_runner.suites.registry import suite_named
from trt_runner.workspace.model_files import calls_code, data_files
from trt_runner.workspace.side import Side

# The keys whose files are known by name. One that is not listed here takes the whole tree.
_CONFIG_KEYS = {"python", "models", "targets", "suites", "rules"}
_MODEL_KEYS = {
    *("path", "export", "depends_on", "triton", "samples", "dataset"),
    *("dims", "profiles", "inputs", "precisions", "keep_fp32", "tolerance"),
    *("drift", "budget", "probes"),
}


def need_files(sides: Sides, asked_for: list[SuiteName]) -> None:
    """Those that the configs name. Exports and the loader ask for more as they learn of them."""
    for side in sides.both:
        if _may_read_anything(side, asked_for):
            side.tree.contents.need_all()
    for side in sides.both:
        models = side.models.values()
        side.tree.contents.need(*(model.path for model in models), *data_files(models))
        for name in SUITES:
            suite_named(name).need_files(side)


def _may_read_anything(side: Side, asked_for: list[SuiteName]) -> bool:
    return (
        _has_other_keys(side.config, _CONFIG_KEYS)
        or bool(side.target.plugins or side.target.env)
        or any(suite_named(name).checks_repository(side, asked_for) for name in SUITES)
        or any(
            calls_code(model)
            or _has_other_keys(model, _MODEL_KEYS)
            or not model.path.lower().endswith(".onnx")
            for model in side.models.values()
        )
    )


def _has_other_keys(section: BaseModel, known: set[str]) -> bool:
    return any(getattr(section, key) for key in section.model_fields_set - known)
