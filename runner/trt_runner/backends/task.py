"""One model on one backend."""

import sys
from pathlib import Path

from trt_ci.config.schema import Model, Target
from trt_ci.formats import is_program
from trt_ci.report import Environment
from trt_ci.results import Record
from trt_ci.vocabulary import Precision
from trt_runner.backends.kinds import KINDS, Kind
from trt_runner.models.facts import ModelFacts
from trt_runner.models.graph import HALF_PRECISIONS
from trt_runner.models.tracer_warnings import TracerWarning


class Interpreter(Record):
    """The repository's own Python on one side. It need not have trtbot installed."""

    executable: Path = Path(sys.executable)
    env: dict[str, str] = {}
    """Laid over a worker's own variables, these make it import this side's code."""
    observed: Path | None = None
    """The side's repository, if results are cached by what its code reads there."""


class Task(Record):
    """One model of one side that has loaded, and all that a worker needs to check it."""

    name: str
    root: Path
    file: Path
    model: Model
    configured: bool
    """False for a model that was found rather than listed."""
    facts: ModelFacts
    target: Target
    environment: Environment
    python: Interpreter = Interpreter()
    tracer_warnings: list[TracerWarning] = []
    """Those that the model's export printed."""
    hide_timings: bool = False
    """The backend's license restricts their disclosure."""

    @property
    def kind(self) -> Kind:
        return KINDS[self.environment.backend]

    @property
    def is_program(self) -> bool:
        return is_program(self.model.path)

    @property
    def executes(self) -> bool:
        return self.kind.executes(self.environment)

    @property
    def precisions(self) -> list[Precision]:
        """A model that is mostly quantized, FP16 or BF16 already is checked as it is."""
        own = self.facts.precision
        # The load suite reports that trtbot cannot quantize a program.
        listed = [p for p in self.model.precisions if not (self.is_program and p == "int8")]
        return list(listed) if own == "fp32" and listed else [own]

    @property
    def only_converted(self) -> bool:
        """Whether the file is deployed only at other precisions than its own."""
        return self.facts.precision not in self.precisions

    def precision_flags(self, precision: Precision) -> list[Precision]:
        """The builder's flags for a weakly typed engine. Empty for a strongly typed one."""
        weak = self.target.weakly_typed and self.environment.has_precision_flags
        if not (weak and precision in HALF_PRECISIONS):
            return []
        return list(dict.fromkeys([precision, *self.facts.mixed]))

    def builds_as_exported(self, precision: Precision) -> bool:
        """Whether that precision's engine is the strongly typed build of the file itself."""
        return precision == self.facts.precision and not self.precision_flags(precision)


class KeptOutputs(Record):
    """What a model gave on the CPU: by the inputs' digest, each output in NumPy's file format."""

    by_feed: dict[str, dict[str, bytes]]


class SaveRequest(Record):
    """A model to write into a folder, at each of its precisions."""

    task: Task
    folder: Path
