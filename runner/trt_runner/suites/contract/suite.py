"""Plans the contract suite, and compares head's interface with base's."""

from collections.abc import Iterator

from trt_ci.config.schema import Dim
from trt_ci.results import Result
from trt_ci.wording import listing
from trt_runner.backends.task import Task
from trt_runner.models.facts import AxisRange, ModelFacts, TensorSpec
from trt_runner.models.profiles import configured_dims, shape_profiles
from trt_runner.suites.context import CheckContext
from trt_runner.suites.contract import messages
from trt_runner.suites.contract.grouping import grouped
from trt_runner.suites.contract.interface import Break, breaks, counterparts
from trt_runner.suites.contract.triton import messages as triton_messages
from trt_runner.suites.step import Step
from trt_runner.suites.suite import Checked, Suite
from trt_runner.workspace.triton_layout import is_file, layout_of

_SAME_SHAPES = ("renamed", "retyped")


class Contract(Suite):
    needs_base = ("contract",)

    def model_steps(self, task: Task) -> Iterator[Step | Result]:
        step = Step(model=task.name, suite="contract")
        yield from _ranges_against_config(step, task)
        if task.kind.on_gpu and not task.is_program:
            yield step.but(name="types", function="worker:check_types", group="engine")
        if layout := layout_of(task):
            step = step.but(name="triton", function="triton.worker.check:check", reads=layout.files)
            present = is_file(task.root, layout.config)
            yield step if present else triton_messages.absent(step, layout.config)

    def pair_steps(
        self, head: Task, base: Task | None, context: CheckContext
    ) -> Iterator[Step | Result]:
        if base and _declarations_may_mislead(base.facts, head.facts):
            function = "worker:check_output_shapes"
            yield Step(model=head.name, suite="contract", name="output", function=function)

    def compare_models(self, head: Checked, base: Checked) -> list[Result]:
        if not (head.task and base.task):
            return head.results
        step = Step(model=head.task.name, suite="contract")
        before, after = base.task.facts, head.task.facts
        of_shapes = [
            r for r in head.results if r.suite == "contract" and r.detail[:1] == ["output"]
        ]
        broken = _by_real_shapes(list(breaks(before, after)), of_shapes)
        found = [messages.interface_broken(step, each) for each in grouped(broken, before, after)]
        found += _ranges_against_base(step, head.task, base.task)
        found = found or [messages.interface_kept(step)]
        found += [
            messages.declares_one_batch(step, new)
            for old, new in counterparts(before.outputs, after.outputs)
            if _freezes_batch(old, new, after) and not broken
        ]
        if changes := list(_harmless_changes(before, after)):
            found.append(messages.also_changed(step, changes))
        had = {spec.name: spec.table or 0 for spec in before.inputs}
        found += [
            messages.table_shrank(step, spec, rows)
            for spec in after.inputs
            if spec.table and spec.table < (rows := had.get(spec.name, 0))
        ]
        return [*(r for r in head.results if r not in of_shapes or r.status == "error"), *found]


def _declarations_may_mislead(base: ModelFacts, head: ModelFacts) -> bool:
    """Whether ONNX outputs may have other shapes than base's for inputs of the same shapes.

    An exporter may declare the size that it traced, or reuse the name of an input's axis.
    """
    ranked = all(spec.dims is not None for spec in (*base.inputs, *head.inputs))
    if not (ranked and base.topology and head.topology):
        return False
    if (base.topology, base.outputs) == (head.topology, head.outputs):
        return False
    details = (change.detail for change in breaks(base, head))
    return not any(detail[0] == "input" and detail[-1] not in _SAME_SHAPES for detail in details)


def _by_real_shapes(declared: list[Break], real: list[Result]) -> list[Break]:
    """Returns the breaks less those of declarations alone, and with those that these hide."""
    same = [result.detail for result in real if result.status == "passed"]
    stale = {(*output, how) for output in same for how in ("reshaped", "frozen")}
    told = {change.detail[:2] for change in declared if change.detail[-1] not in _SAME_SHAPES}
    hidden = [
        Break((*result.detail, "reshaped"), result.summary, result.message)
        for result in real
        if result.status == "failed" and tuple(result.detail) not in told
    ]
    return [*(change for change in declared if change.detail not in stale), *hidden]


def _freezes_batch(old: TensorSpec, new: TensorSpec, head: ModelFacts) -> bool:
    """Whether an output now declares a size where it had an input's first axis."""
    batches = {s.dims[0] for s in head.inputs if s.dims and isinstance(s.dims[0], str)}
    return bool(old.dims and new.dims and old.dims[0] in batches and isinstance(new.dims[0], int))


def _harmless_changes(base: ModelFacts, head: ModelFacts) -> Iterator[str]:
    for domain in sorted(base.opsets.keys() | head.opsets.keys()):
        before, after = base.opsets.get(domain, "none"), head.opsets.get(domain, "none")
        if before != after:
            yield f"{'' if domain == 'ai.onnx' else f'{domain} '}opset {before} → {after}"
    if base.ir_version != head.ir_version:
        yield f"IR version {base.ir_version} → {head.ir_version}"
    keys = sorted(base.metadata.keys() | head.metadata.keys())
    if edited := [key for key in keys if base.metadata.get(key) != head.metadata.get(key)]:
        yield f"metadata {listing(edited, 4)}"


def _ranges_against_config(step: Step, task: Task) -> Iterator[Result]:
    """Yields each range of the config that the program was not exported for."""
    if not task.is_program:
        return
    model, axes = task.model, task.facts.axes
    entries = [(["dims", name], dim) for name, dim in model.dims.items()]
    entries += [
        (["profiles", p, n], d) for p, dims in model.profiles.items() for n, d in dims.items()
    ]
    for keys, dim in entries:
        size = axes.get(keys[-1])
        fixed = AxisRange(min=size, max=size, example=size) if isinstance(size, int) else None
        own = fixed or task.facts.ranges.get(str(size))
        if own and isinstance(dim, Dim) and not own.allows(dim):
            yield messages.outside_range(step, task, keys, dim, own)


def _ranges_against_base(step: Step, head: Task, base: Task) -> Iterator[Result]:
    """Yields each narrowed range. It fails if base's ``dims``, or all with none, do not fit."""
    now = head.facts.axes
    for name, old in base.facts.ranges.items():
        if (new := head.facts.ranges.get(str(now.get(name)))) is None or new.covers(old):
            continue
        if _in_use(base, name, new):
            message = f"The program narrowed the range of {name} from {old} to {new}."
            change = Break(("dim", name, "narrowed"), f"{name}: {old} → {new}", message)
            yield messages.interface_broken(step, change)
        else:
            yield messages.range_narrowed_unused(step, name, old, new)


def _in_use(base: Task, name: str, new: AxisRange) -> bool:
    return any(
        name not in configured_dims(base.facts, base.model, profile.name)
        or (name in profile.dims and not new.allows(profile.dims[name]))
        for profile in shape_profiles(base.facts, base.model)
    )
