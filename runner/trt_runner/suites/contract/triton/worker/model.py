"""A model as Triton understands its configuration: its backend, tensors and batching."""

import copy
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import PurePosixPath
from types import SimpleNamespace
from typing import Any, Literal

from typing_extensions import Self

from trt_runner.backends.releases import Release, deployed_release
from trt_runner.backends.task import Task
from trt_runner.models.facts import TensorSpec
from trt_runner.models.profiles import ShapeProfile
from trt_runner.suites.contract.triton.worker import ort_view, ranges
from trt_runner.suites.contract.triton.worker.pbtxt import ConfigFile, Keys, leading_integer, schema
from trt_runner.workspace.triton_layout import Layout

Direction = Literal["input", "output"]
DIRECTIONS: tuple[Direction, ...] = ("input", "output")
PLAN, ORT = "tensorrt", "onnxruntime"
PLATFORMS = {
    PLAN: ("tensorrt_plan",),
    ORT: ("onnxruntime_onnx",),
    "pytorch": ("pytorch_libtorch", "libtorch", "torch_aoti"),
    "tensorflow": ("tensorflow_savedmodel", "tensorflow_graphdef"),
}
CONTROL_TYPES = {f"{name}_false_true": f"TYPE_{name.upper()}" for name in ("int32", "fp32", "bool")}

_BY_FILE = {
    "model.plan": PLAN,
    "model.onnx": ORT,
    "model.xml": "openvino",
    "model.py": "python",
    **dict.fromkeys(("model.pt", "model.pt2"), "pytorch"),
    **dict.fromkeys(("model.savedmodel", "model.graphdef"), "tensorflow"),
}
_TYPES = {
    "bool": "TYPE_BOOL",
    "bfloat16": "TYPE_BF16",
    "string": "TYPE_STRING",
    **{f"float{bits}": f"TYPE_FP{bits}" for bits in (16, 32, 64)},
    **{f"{u}int{n}": f"TYPE_{u.upper()}INT{n}" for u in ("", "u") for n in (8, 16, 32, 64)},
}
_NOT_IN_A_PLAN = ("int16", "uint16", "uint32", "uint64", "string")
_ORT_DEFAULT_BATCH = 4
_ANY_BATCH = 2**31 - 1


@dataclass(frozen=True)
class Part:
    """One message of a configuration, such as an instance group. It has that message's fields."""

    model: "TritonModel"
    keys: Keys
    fields: Any
    parent: Any = None
    more: Mapping[str, Any] = field(default_factory=dict)

    def __getattr__(self, name: str) -> Any:
        return self.more[name] if name in self.more else getattr(self.fields, name)

    def having(self, **more: Any) -> Self:
        """Returns the part with further attributes, for a rule's condition and message."""
        return replace(self, more={**self.more, **more})

    def parts(self, path: str) -> Iterator["Part"]:
        """Yields each message that is set at a dotted path. A map's have ``key`` and ``value``."""
        name, _, rest = path.partition(".")
        value = getattr(self.fields, name)
        children: list[tuple[int | str, Any]]
        if isinstance(value, Mapping):
            children = [(str(k), SimpleNamespace(key=k, value=value[k])) for k in sorted(value)]
        elif isinstance(value, Sequence):
            children = list(enumerate(value))
        else:
            children = [(0, value)] if self.fields.HasField(name) else []
        for key, fields in children:
            child = Part(self.model, (*self.keys, name, key), fields, self)
            yield from child.parts(rest) if rest else [child]

    @property
    def subject(self) -> str:
        """Returns the names that lead to it, which a result's id has."""
        if "subject" in self.more or self.parent is None:
            return str(self.more.get("subject", ""))
        names = ("name", "model_name", "input_name", "key")
        own = next((getattr(self.fields, n) for n in names if hasattr(self.fields, n)), "")
        return f"{self.parent.subject} {own}".strip()


@dataclass(frozen=True, kw_only=True)
class Binding(Part):
    """A tensor that the configuration binds: one that it lists, or that Triton feeds or keeps."""

    role: Literal["listed", "control", "batch", "state"]
    direction: Direction
    name: str
    data_type: int
    shape: list[int]
    """What the model is given or must give, less the batch."""
    name_field: str = "name"
    shape_field: str = "dims"

    @property
    def subject(self) -> str:
        return f"{self.direction} {self.name}"

    @property
    def spec(self) -> Any:
        """Returns the model's ``TensorSpec`` of that name, or None."""
        return self.model.specs(self.direction).get(self.name)

    @property
    def ragged(self) -> bool:
        return bool(getattr(self.fields, "allow_ragged_batch", False))

    @property
    def scattered(self) -> bool:
        targets = (name for each in self.model.written.batch_output for name in each.target_name)
        return self.direction == "output" and self.name in targets

    @property
    def is_shape(self) -> bool:
        """Whether the engine takes it for a shape tensor. An output's mark is trusted if it can."""
        if not (self.model.backend == PLAN and (spec := self.spec)):
            return False
        possible = spec.dtype in ("int32", "int64") and len(spec.dims or []) <= 1
        marked = self.role == "listed" and self.fields.is_shape_tensor
        return bool(spec.is_shape or (self.direction == "output" and marked and possible))

    @property
    def plain(self) -> bool:
        """False where Triton joins or splits the requests' tensors in another way."""
        return not (self.ragged or self.scattered or self.is_shape)

    @property
    def wanted_type(self) -> int:
        return self.model.bound_type(self.spec)

    @property
    def wanted_shape(self) -> list[int]:
        return self.model.bound_shape(self.spec, is_shape=self.is_shape)


@dataclass(frozen=True)
class TritonModel:
    file: ConfigFile
    versions: Sequence[str] = ()
    repository: Mapping[str, "TritonModel | None"] = field(default_factory=dict)
    """The models beside it, by name. None for one whose config does not parse."""
    task: Task | None = None
    """The model that it serves. This and the rest are given only for the one that is checked."""
    profiles: Sequence[ShapeProfile] = ()
    layout: Layout | None = None

    @property
    def written(self) -> Any:
        """Returns the configuration as in the file, which Triton's core checks first."""
        return self.file.config

    @property
    def whole(self) -> Part:
        return Part(self, (), self.config)

    @property
    def is_ensemble(self) -> bool:
        return bool(self.written.HasField("ensemble_scheduling"))

    @cached_property
    def backend(self) -> str:
        """Returns what ``AutoCompleteBackendFields`` decides. Empty where it finds none."""
        config = self.written
        named = next((name for name, its in PLATFORMS.items() if config.platform in its), "")
        if found := config.backend or named or _BY_FILE.get(config.default_model_filename):
            return str(found)
        if config.platform or config.default_model_filename or self.is_ensemble or not self.task:
            return ""
        # A model that lies in no version's folder is the source of a plan.
        entry = self.layout and self.layout.entry
        return ORT if entry and entry.suffix == ".onnx" else PLAN

    @property
    def release(self) -> Release | None:
        return deployed_release(self.task.target) if self.task else None

    def predates(self, release: Release) -> bool:
        """Whether the target names an older TensorRT, which only an older Triton comes with."""
        return bool(self.release and self.release < release)

    def loads(self, version: int) -> bool:
        """Whether ``version_policy`` selects that version, if its folder is there."""
        policy = self.written.version_policy
        if policy.HasField("specific"):
            return version in policy.specific.versions
        if self.written.HasField("version_policy") and not policy.HasField("latest"):
            return True
        later = sum(int(other) > version for other in self.versions)
        return bool(later < (policy.latest.num_versions if policy.HasField("latest") else 1))

    @property
    def serves_entry(self) -> bool:
        """Whether the file in a version's folder is one that Triton loads, or its source."""
        if not (self.layout and (entry := self.layout.entry)):
            return False
        config = self.written
        files = [config.default_model_filename or "model", *config.cc_model_filenames.values()]
        stems = [PurePosixPath(name).stem for name in files]
        return self.loads(int(entry.parent.name)) and entry.stem in stems

    def specs(self, direction: Direction) -> dict[str, TensorSpec]:
        return self._specs[direction]

    @cached_property
    def _specs(self) -> dict[Direction, dict[str, TensorSpec]]:
        if not (self.task and self.backend in (PLAN, ORT)):
            return {"input": {}, "output": {}}
        facts = self.task.facts
        outputs = ort_view.outputs(self.task) if self.backend == ORT else facts.outputs
        return {"input": {s.name: s for s in facts.inputs}, "output": {s.name: s for s in outputs}}

    def bound_type(self, spec: TensorSpec) -> int:
        """Returns the ``data_type`` that the backend finds in the model, or 0 if there is none."""
        dtype = spec.dtype
        if self.backend == PLAN:
            integer = "int32" if self.release and not self.release.has_int64 else "int64"
            dtype = {"float64": "float32", "int64": integer}.get(dtype, dtype)
            dtype = "" if dtype in _NOT_IN_A_PLAN else dtype
        return int(schema().DataType.Value(_TYPES.get(dtype, "TYPE_INVALID")))

    def bound_shape(self, spec: TensorSpec, *, is_shape: bool) -> list[int]:
        """Returns the model's shape less the batch, which a shape tensor has as its first value."""
        if is_shape:
            return [size - self.batches for size in sizes(spec)]
        return sizes(spec)[self.batches :]

    @property
    def completes(self) -> bool:
        """Whether the backend fills in from the model what the file leaves out."""
        config = self.written
        whole = (config.input or config.batch_input) and config.output
        return self.backend == PLAN or (self.backend == ORT and not whole)

    @cached_property
    def batches(self) -> bool:
        """Whether there is a batch axis, which auto-complete may decide."""
        if self.written.max_batch_size > 0 or not (self.task and self.completes):
            return bool(self.written.max_batch_size > 0)
        if self.backend == ORT:
            specs = (spec for d in DIRECTIONS for spec in self.specs(d).values())
            return all(spec.dims is None or sizes(spec)[:1] == [-1] for spec in specs)
        listed = list(_listed(Part(self, (), self.written)))
        hints = [
            sizes(each.spec)[:1] == [each.shape[0] + 1]
            if each.is_shape
            else len(each.spec.dims) == len(each.shape) + 1
            for each in listed
            if each.shape and each.spec and each.spec.dims is not None
        ]
        # Triton rejects hints that disagree. Going by most of them blames the odd one.
        return any(each.ragged for each in listed) or 2 * sum(hints) >= len(hints)

    @cached_property
    def chosen_profiles(self) -> list[ShapeProfile]:
        """Returns the optimization profiles that its instances use, or none if one is unknown."""
        names = [name for group in self.written.instance_group for name in group.profile or ["0"]]
        known: dict[int | None, ShapeProfile] = dict(enumerate(self.profiles))
        numbers = dict.fromkeys(map(leading_integer, names or ["0"]))
        return [known[number] for number in numbers] if numbers.keys() <= known.keys() else []

    @cached_property
    def batch_ranges(self) -> list[ranges.Range]:
        """Returns the batch sizes that each chosen profile takes, or none if they are not known."""
        apart = {each.name for each in self.written.input if each.allow_ragged_batch}
        apart |= {name for made in self.written.batch_input for name in made.target_name}
        found = [ranges.of_batch(profile, apart) for profile in self.chosen_profiles]
        return [each for each in found if each] if all(found) else []

    @cached_property
    def config(self) -> Any:
        """Returns the configuration after the backend's auto-complete."""
        if not (self.task and self.completes):
            return self.written
        config = copy.deepcopy(self.written)
        if self.batches and not config.max_batch_size:
            most = max((high for _, high in self.batch_ranges), default=_ANY_BATCH)
            most = min(max(most, 1), _ANY_BATCH)
            config.max_batch_size = most if self.backend == PLAN else _ORT_DEFAULT_BATCH
        for direction in DIRECTIONS:
            entries, specs = getattr(config, direction), self.specs(direction)
            # ONNX Runtime's backend fills only an empty list, and counts batch inputs as inputs.
            if self.backend == ORT and (entries or (direction == "input" and config.batch_input)):
                continue
            for name in () if entries else specs:
                entries.add(name=name)
            for entry in (entry for entry in entries if entry.name in specs):
                self._complete(entry, specs[entry.name])
        return config

    def _complete(self, entry: Any, spec: TensorSpec) -> None:
        entry.data_type = entry.data_type or self.bound_type(spec)
        is_shape = spec.is_shape and self.backend == PLAN
        if not (entry.dims or spec.dims is None or (is_shape and not spec.dims)):
            shape = self.bound_shape(spec, is_shape=is_shape)
            entry.dims.extend(shape or [1])
            if not shape and (self.backend == PLAN or self.batches):
                entry.reshape.SetInParent()

    @cached_property
    def listed(self) -> list[Binding]:
        """Returns the entries of ``input`` and ``output``, with those that Triton fills in."""
        return list(_listed(self.whole))

    @cached_property
    def bindings(self) -> list[Binding]:
        """Returns all the tensors that the configuration binds, in the backend's order."""
        return [*self.listed, *_fed(self.whole)]


def sizes(spec: TensorSpec) -> list[int]:
    """Returns a tensor's shape as Triton writes it, with -1 for a dynamic axis."""
    return [dim if isinstance(dim, int) else -1 for dim in spec.true_dims]


def alike(one: Sequence[int], other: Sequence[int]) -> bool:
    """Whether two shapes are the same, where -1 on either side matches any size."""
    pairs = zip(one, other, strict=False)
    return len(one) == len(other) and all(a == b or -1 in (a, b) for a, b in pairs)


def _bind(part: Part, role: Any, direction: Direction, **given: Any) -> Binding:
    given.setdefault("data_type", part.data_type)
    place = part.model, part.keys, part.fields, part.parent
    return Binding(*place, role=role, direction=direction, **given)


def _listed(whole: Part) -> Iterator[Binding]:
    for direction in DIRECTIONS:
        for part in whole.parts(direction):
            reshaped = part.HasField("reshape")
            shape = list(part.reshape.shape if reshaped else part.dims)
            where = "reshape.shape" if reshaped else "dims"
            yield _bind(part, "listed", direction, name=part.name, shape=shape, shape_field=where)


def _fed(whole: Part) -> Iterator[Binding]:
    for part in whole.parts("sequence_batching.control_input"):
        for control in part.control:
            types = [name for values, name in CONTROL_TYPES.items() if getattr(control, values)]
            data_type = schema().DataType.Value(types[0]) if types else control.data_type
            typed = part.having(data_type=data_type)
            yield _bind(typed, "control", "input", name=part.name, shape=[1])
    for part in whole.parts("batch_input"):
        for name in part.target_name:
            shape = _batch_input_shape(part)
            yield _bind(part, "batch", "input", name=name, shape=shape, name_field="target_name")
    for part in whole.parts("sequence_batching.state"):
        for direction in DIRECTIONS:
            where = f"{direction}_name"
            name, shape = getattr(part, where), list(part.dims)
            yield _bind(part, "state", direction, name=name, shape=shape, name_field=where)


def _batch_input_shape(part: Part) -> list[int]:
    """Follows ``InitializeBatchInputBindings`` of the TensorRT backend."""
    sources = (each for each in part.model.listed if each.name in part.source_input)
    rank = next(([len(each.shape)] for each in sources if each.shape), [])
    if part.model.batches:
        return rank if part.kind == part.BATCH_ITEM_SHAPE else []
    return {
        part.BATCH_ACCUMULATED_ELEMENT_COUNT_WITH_ZERO: [2],
        part.BATCH_MAX_ELEMENT_COUNT_AS_SHAPE: [-1],
        part.BATCH_ITEM_SHAPE: [1, *rank],
        part.BATCH_ITEM_SHAPE_FLATTEN: rank,
    }.get(part.kind, [1])
