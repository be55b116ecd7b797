"""The rules for an ensemble: its steps' models and maps, and the tensors that flow between them."""

from collections.abc import Iterator

from trt_runner.models.dataflow import reachable
from trt_runner.suites.contract.triton.worker.model import (
    DIRECTIONS,
    Binding,
    Part,
    TritonModel,
    alike,
)
from trt_runner.suites.contract.triton.worker.rules import Rule, Table

_STEPS = "ensemble_scheduling.step"


def _steps(ensemble: TritonModel) -> Iterator[Part]:
    """Yields the steps whose model's config is at hand, as ``member``."""
    for step in ensemble.whole.parts(_STEPS):
        if member := ensemble.repository.get(step.model_name):
            yield step.having(member=member, version=step.model_version)


def _mappings(ensemble: TritonModel) -> Iterator[Part]:
    """Yields each entry of the steps' maps, with its model's ``known`` tensors."""
    for step in _steps(ensemble):
        for direction in DIRECTIONS:
            known = {each.name: each for each in step.member.listed if each.direction == direction}
            for entry in step.parts(f"{direction}_map"):
                yield entry.having(direction=direction, known=known, member=step.model_name)


def _inputs_of_steps(ensemble: TritonModel) -> Iterator[Part]:
    """Yields each step's inputs, unless a misspelled key already explains one without a map."""
    for step in _steps(ensemble):
        inputs = {each.name: each for each in step.member.config.input}
        if step.input_map and set(step.input_map) <= set(inputs):
            yield from (step.having(input=each) for each in inputs.values())


def _ends(ensemble: TritonModel) -> Iterator[Part]:
    """Yields each further use of one of the ensemble's tensors, with the ``first``."""

    def end(tensor: Binding, dims: list[int]) -> Part:
        title = f"{tensor.subject} of {tensor.model.file.folder}"
        return tensor.having(title=title, given=dims, whole=[-1] * tensor.model.batches + dims)

    first = {each.name: end(each, each.shape) for each in ensemble.listed}
    for entry in _mappings(ensemble):
        if tensor := entry.known.get(entry.key):
            own = end(tensor, list(tensor.dims))
            yield entry.having(own=own, first=first.setdefault(entry.value, own))


def _shapes(end: Part) -> list[list[int]]:
    """Returns the whole shapes that it may have. Auto-complete may yet turn batching on."""
    undecided = end.model.completes and not end.model.task
    return [end.whole, [-1, *end.given]] if undecided else [end.whole]


def _shapes_differ(use: Part) -> bool:
    """Whether two ends disagree. One may batch while the other spells out the batch axis."""
    one, other = use.first, use.own
    if not (one.given and other.given) or alike(one.given, other.given):
        return False
    return not any(alike(a, b) for a in _shapes(one) for b in _shapes(other))


def _contains(model: TritonModel, name: str) -> bool:
    """Whether the model is, or runs at any depth, the one of that name."""

    def members(folder: str) -> list[str]:
        own = model.repository.get(folder)
        return [step.model_name for step in own.config.ensemble_scheduling.step] if own else []

    return name in reachable([model.file.folder], members)


def _flow(ensemble: TritonModel) -> Iterator[Part]:
    """Yields each place that gives or takes a tensor, with the tensors that lack an end."""
    whole = ensemble.whole
    steps = list(whole.parts(_STEPS))
    if not (steps and all(step.input_map and step.output_map for step in steps)):
        return
    given, wanted = ([p.having(tensor=p.name) for p in whole.parts(d)] for d in DIRECTIONS)
    read, written = (
        [p.having(tensor=p.value) for p in whole.parts(f"{_STEPS}.{d}_map")] for d in DIRECTIONS
    )
    unwritten = {p.tensor for p in (*wanted, *read)} - {p.tensor for p in (*given, *written)}
    # An input that is also an output must still be read by a step.
    unread = {p.tensor for p in given} | ({p.tensor for p in written} - {p.tensor for p in wanted})
    unread -= {p.tensor for p in read}
    first = {p.tensor: p for p in reversed(written)}
    for places, gives in ((given, True), (written, True), (wanted, False), (read, False)):
        for place in places:
            again = places is written and first[place.tensor] is not place
            yield place.having(gives=gives, again=again, unwritten=unwritten, unread=sorted(unread))


def _order(ensemble: TritonModel) -> Iterator[Part]:
    """Yields the steps as they can run, then the outputs, then the first step that is ``stuck``.

    ``streams`` are the decoupled steps from whose responses a step's inputs come.
    """
    whole = ensemble.whole
    waiting = list(whole.parts(_STEPS))
    stream = dict.fromkeys((each.name for each in whole.input), -1)
    while step := next((s for s in waiting if set(s.input_map.values()) <= set(stream)), None):
        waiting = [other for other in waiting if other is not step]
        streams = {stream[tensor] for tensor in step.input_map.values()}
        yield step.having(title=f"step {step.model_name}", streams=streams, stuck=[])
        member = ensemble.repository.get(step.model_name)
        decoupled = member and member.config.model_transaction_policy.decoupled
        own = int(step.keys[-1]) if decoupled else max(streams, default=-1)
        stream |= dict.fromkeys(step.output_map.values(), own)
    streams = {stream[each.name] for each in whole.output if each.name in stream}
    yield whole.having(title="response", streams=streams, stuck=[])
    written = {tensor for step in waiting for tensor in step.output_map.values()}
    if waiting and all(set(step.input_map.values()) <= {*stream, *written} for step in waiting):
        yield waiting[0].having(streams=(), stuck=[step.model_name for step in waiting])


ENSEMBLES = (
    Table("core model_config_utils.cc ValidateEnsembleSchedulingConfig", "", [
        Rule("instance", "instance_group", lambda e: e.instance_group,
             "An ensemble has no instances of its own", "Move `instance_group` to its models"),
        Rule("optimization", "optimization", lambda e: e.HasField("optimization"),
             "An ensemble takes no `optimization`", "Move it to its models"),
        Rule("warmup", "model_warmup", lambda e: e.model_warmup,
             "An ensemble takes no `model_warmup`", "Move it to its models"),
        Rule("steps", "ensemble_scheduling", lambda e: not e.ensemble_scheduling.step,
             "The ensemble has no step", "Add one"),
    ]),
    Table("core model_config_utils.cc BuildEnsembleGraph", _STEPS, [
        Rule("step", "model_name",
             lambda s: [f for f in ("model_name", "input_map", "output_map") if not getattr(s, f)],
             "A step has no `{found[0]}`", "Add it"),
    ]),
    Table("core model_repository_manager.cc ConnectDependencyGraph", _STEPS, [
        Rule("model", "model_name", lambda s: s.model_name not in s.model.repository,
             "This model repository has no {model_name}",
             "That step was not checked", unless="it finds a model of that name"),
    ]),
    Table("core model_repository_manager.cc CircularDependencyCheck", _steps, [
        Rule("circular", "model_name", lambda s: _contains(s.member, s.model.file.folder),
             "The step {model_name} runs the ensemble itself", "Break the cycle"),
    ]),
    Table("core model_repository_manager.cc CheckNode", _steps, [
        Rule("version", "model_version",
             lambda s: s.version != -1 and (s.version < 0 or not s.member.loads(s.version)),
             "A step needs version {version} of {model_name}, which is not loaded",
             "Write `model_version: -1` for the latest, or change its `version_policy`"),
        # A step that gives no version asks for 0.
        Rule("version", "model_version",
             lambda s: s.version != -1 and str(s.version) not in s.member.versions
             and (s.member.versions or not s.version),
             "A step needs version {version} of {model_name}, which is not here",
             "Write `model_version: -1` for the latest", unless="the deployment adds it"),
    ]),
    Table("core ensemble_utils.cc ValidateEnsembleConfig", lambda ensemble: (
        ensemble.whole.having(member=s.model_name, own=s.member.config.max_batch_size)
        for s in _steps(ensemble)), [
        Rule("batch", "max_batch_size", lambda e: 0 < e.own < e.max_batch_size,
             "The ensemble takes batches of {max_batch_size}, but {member} only of {own}",
             "Write `max_batch_size: {own}`", subject="{member}"),
    ]),
    Table("core ensemble_utils.cc ValidateTensorMapping", _mappings, [
        Rule("map", "key", lambda m: m.known and m.key not in m.known,
             "The ensemble maps the {direction} {key}, which {member} does not have",
             "Take the `key` from {known:and}"),
    ]),
    Table("core ensemble_utils.cc ValidateTensorMapping", _inputs_of_steps, [
        Rule("map", "model_name", lambda s: not (s.input.optional or s.input.name in s.input_map),
             "The ensemble gives nothing to the input {input.name} of {model_name}",
             "Add an `input_map` with `key: {input.name:quoted}`",
             subject="{model_name} {input.name}"),
    ]),
    Table("core ensemble_utils.cc ValidateTensorConsistency", _ends, [
        Rule("type", "key",
             lambda u: u.own.data_type and u.first.data_type not in (0, u.own.data_type),
             "{value} is {first.data_type:type} as the {first.title}, but {own.data_type:type} as "
             "the {own.title}", "Give both the same type", subject="{value}"),
        Rule("shape", "value", _shapes_differ,
             "{value} is {first.whole} as the {first.title}, but {own.whole} as the {own.title}",
             "Give both the same shape", subject="{value}"),
    ]),
    Table("core model_config_utils.cc ValidateEnsembleSchedulingConfig", _flow, [
        Rule("twice", "", lambda p: p.again,
             "Two outputs write {tensor}", "Give one another `value`", subject="{tensor}"),
        # A misspelled name leaves both of its ends open, and is one mistake.
        Rule("unwritten", "", lambda p: p.tensor in p.unwritten and p.unread,
             "No input or step gives {tensor}", "Nothing reads {unread:and}: check the names",
             subject="{tensor}"),
        Rule("unwritten", "", lambda p: p.tensor in p.unwritten,
             "No input or step gives {tensor}", "Add one that does", subject="{tensor}"),
        Rule("unread", "", lambda p: p.gives and p.tensor in p.unread and not p.unwritten,
             "No step or output takes {tensor}", "Use it or remove it", subject="{tensor}"),
    ]),
    Table("core ensemble_utils.cc ValidateEnsembleConfig", _order, [
        Rule("cycle", "model_name", lambda s: s.stuck,
             "The steps of {stuck:and} wait on a cycle", "Break the cycle", subject=""),
        Rule("decoupled", "", lambda s: len(s.streams) > 1,
             "The {title} joins a decoupled model's responses with other tensors",
             "Pass them all through that model"),
    ]),
)  # fmt: skip
