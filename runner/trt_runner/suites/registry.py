"""The suites by name, in the order of the report."""

from trt_ci.vocabulary import SuiteName
from trt_runner.suites.accuracy import Accuracy
from trt_runner.suites.base import Suite
from trt_runner.suites.conformance import Conformance
from trt_runner.suites.contract import Contract
from trt_runner.suites.coverage import Coverage
from trt_runner.suites.latency import Latency
from trt_runner.suites.load import Load
from trt_runner.suites.shapes import Shapes

SUITES: dict[SuiteName, Suite] = {
    "load": Load(),
    "contract": Contract(),
    "coverage": Coverage(),
    "shapes": Shapes(),
    "accuracy": Accuracy(),
    "latency": Latency(),
    "conformance": Conformance(),
}
