"""Builds a model at a lower precision."""

from collections.abc import Iterator

from trt_ci.results import ConfigChange, Result
from trt_ci.wording import file_size, listing
from trt_runner.graph.retype import FP16_MAX, exceeds
from trt_runner.native_text import plain
from trt_runner.subject import Subject
from trt_runner.suites.base import Step


def check(subject: Subject, step: Step) -> Iterator[Result]:
    precision, kind, bench = step.precision or "fp32", subject.task.kind, subject.bench
    build = subject.lab.on_backend(precision).build
    if not build.refusals:
        size = f", a plan of {file_size(plan)}" if (plan := build.metrics.get("plan_bytes")) else ""
        message = f"{kind.title} accepts the model in {precision.upper()}{size}."
        yield step.result("passed", kind.built, message, summary="builds", metrics=build.metrics)
    else:
        text = f"{build.refusals[0].node} {build.refusals[0].text}"
        origins = [bench.origins[tag] for tag in bench.tags_in(text)[:1]]
        keep = [*subject.task.model.keep_fp32, *(origin.node.name for origin in origins)]
        change = ConfigChange(
            title=f"Keep {keep[-1] if keep else ''} in FP32",
            cost=(
                "The real repair is a node that builds at this precision. This gives up some speed."
            ),
            values=[(["models", step.model, "keep_fp32"], keep)],
        )
        yield step.result(
            "failed",
            kind.built,
            f"{kind.title} refuses the model in {precision.upper()}"
            f"{f' at node {origins[0]}' if origins else ''}: "
            f"{plain(bench.untagged(build.refusals[0].text))}. Keep the node in FP32 (keep_fp32).",
            summary="does not build",
            fault="refused",
            nodes=[origin.node for origin in origins],
            remedies=[change] if origins else [],
        )
    if precision == "fp16":
        yield from _large_constants(subject, step)


def _large_constants(subject: Subject, step: Step) -> Iterator[Result]:
    bench, kept = subject.bench, subject.lab.kept
    large = {
        name: bench.origins[readers[0].name]
        for name in bench.constants
        if (readers := [node for node in bench.consumers.get(name, []) if node.name not in kept])
        and exceeds(bench, name, "fp16")
    }
    if large:
        named = listing(
            [f"{name} (read by {origin.node.name})" for name, origin in large.items()], 4
        )
        yield step.result(
            "warned",
            "static",
            f"Constants beyond FP16's range: {named}. trtbot clamps them to ±{FP16_MAX:.0f}, as "
            "most "
            "converters do; a plain cast makes them infinite, which can give NaN. For a mask, "
            "use -1e4.",
            "constants",
            summary=f"{listing(list(large), 1)} beyond FP16",
            fault="constants",
            nodes=[origin.node for origin in large.values()],
        )
