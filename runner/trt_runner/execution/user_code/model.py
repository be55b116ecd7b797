"""The user's own model, which the config names as ``reference``."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from trt_ci.vocabulary import Precision
from trt_runner.backends.task import Task
from trt_runner.backends.worker.backend import Tensors
from trt_runner.execution.batch import Batch
from trt_runner.execution.runnable import Runnable
from trt_runner.execution.user_code.process import UserProcess
from trt_runner.isolation.workers.channel import NotRunError
from trt_runner.models.calls import calls_of
from trt_runner.models.graph import shown_as
from trt_runner.models.profiles import label

Shapes = Mapping[str, tuple[int, ...]]


class UserModel(Runnable):
    """Answers under the file's names and types, once ``pair_with`` has shown it one run."""

    def __init__(self, task: Task) -> None:
        self._inputs = [spec.name for spec in task.facts.inputs]
        self._keeps_state = bool(task.facts.written)
        self._process = UserProcess(task, "reference", str(task.model.reference))
        self.title = self._process.title
        loaded = self._process.load("load_model", arguments=task.facts.arguments)
        self.was_training = bool(loaded["was_training"])
        self._types = set(map(str, loaded["types"]))
        self.pairs: dict[str, str] = {}
        """For each output of the file that it has, the name of that item in its answer."""
        self._dtypes: dict[str, np.dtype[Any]] = {}

    def close(self) -> None:
        self._process.close()

    @property
    def precision(self) -> Precision:
        """The lowest that its weights, or its answers so far, are in."""
        types = " ".join(self._types)
        return "bf16" if "bfloat16" in types else "fp16" if "float16" in types else "fp32"

    def answer(self, batch: Batch) -> Tensors:
        """Returns the model's whole answer, under its own names. Raises ``RaisedError``."""
        at = f" at {label(batch.sizes)}" if batch.sizes else ""
        if self._keeps_state:
            self._process.ask("start_afresh", "loading")
        for call in calls_of(batch.feed):
            feed = [call[name] for name in self._inputs]
            reply, arrays = self._process.ask("run", "running", feed, at, names=self._inputs)
        self._types.update(map(str, reply["types"]))
        return dict(zip(map(str, reply["names"]), arrays, strict=True))

    def pair_with(self, batch: Batch, outputs: Tensors) -> None:
        """Pairs its answer with the file's outputs for a batch, less sequences and maps."""
        tensors = {name: value for name, value in outputs.items() if isinstance(value, np.ndarray)}
        self._dtypes = {name: value.dtype for name, value in tensors.items()}
        self.pairs = pair_outputs(
            {name: value.shape for name, value in tensors.items()},
            {name: value.shape for name, value in self.answer(batch).items()},
        )

    def run(self, batch: Batch, shown: Sequence[str] = ()) -> Tensors:
        """Returns the paired outputs, empty if this answer lacks one. Raises ``RaisedError``."""
        if not self.pairs.keys() >= set(shown):
            raise NotRunError(f"{self.title} shows only its outputs")
        answer = self.answer(batch)
        outputs = {
            name: self.as_output(name, answer.get(item, np.empty(0)))
            for name, item in self.pairs.items()
        }
        return outputs | {shown_as(name): outputs[name] for name in shown}

    def as_output(self, name: str, item: Any) -> Any:
        """Casts an item to an output's type, unless this would do more than round it."""
        dtype = self._dtypes[name]
        if (item.dtype.kind in "SU") != (dtype.kind in "OSU"):
            return item
        with np.errstate(all="ignore"):
            cast = item.astype(dtype)
        return cast if dtype.kind not in "biu" or np.array_equal(cast, item) else item


def pair_outputs(outputs: Shapes, answer: Shapes) -> dict[str, str]:
    """Returns the item of the user's answer that stands for each output: by name, or in order.

    It never looks at values, so a swap cannot pass for a match.
    """
    pairs = {}
    for name in outputs:
        namesakes = [item for item in answer if item.rpartition(".")[2] == name]
        # An exporter may name an output by a number, which is no place in a sequence.
        if not name.isdigit() and (name in answer or len(namesakes) == 1):
            pairs[name] = name if name in answer else namesakes[0]
    names = [name for name in outputs if name not in pairs]
    items = [item for item in answer if item not in pairs.values()]
    by_shape: dict[str, str] = {}
    for name in names:
        free = (item for item in items if item not in by_shape.values())
        if alike := [item for item in free if answer[item] == outputs[name]]:
            by_shape[name] = alike[0]
    if pairs:
        return pairs | by_shape
    in_order = dict(zip(names, items, strict=False))
    # A sequence as long as the outputs says which is which. A wrong shape is then a mismatch.
    is_sequence = len(items) == len(names) and all(item[:1].isdigit() for item in items)
    return in_order if is_sequence or len(by_shape) < len(in_order) else by_shape
