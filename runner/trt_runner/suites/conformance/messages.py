"""The results of the conformance suite."""

from __future__ import annotations

from trt_ci.report import Environment
from trt_ci.results import Node, Result
from trt_ci.vocabulary import Evidence, Status
from trt_runner.backends.kinds import KINDS
from trt_runner.suites.conformance.catalog import Case
from trt_runner.suites.step import Step

_STEP = Step(suite="conformance")


def _result(
    step: Step, case: Case, status: Status, evidence: Evidence | None, message: str, summary: str
) -> Result:
    alone = [Node(name=operator, operator=operator) for operator in case.uses]
    nodes = alone if len(alone) == 1 else []
    return step.result(
        status, evidence, message, summary=summary, nodes=nodes, constant_operands=False
    )


def _backend(environment: Environment) -> str:
    return f"{KINDS[environment.backend].title} {environment.version}"


def passes(step: Step, case: Case, environment: Environment, *, constant_operands: bool) -> Result:
    kind, backend = KINDS[environment.backend], _backend(environment)
    how = " with its later operands as constants" if constant_operands else ""
    if kind.executes(environment):
        message = f"{backend} gives the expected outputs for {case.name}{how}."
        evidence, summary = kind.ran, "matches"
    else:
        message = f"{backend} builds {case.name}{how}. It was not executed."
        evidence, summary = kind.built, "builds"
    summary += " with constants" if constant_operands else ""
    passed = _result(step, case, "passed", evidence, message, summary)
    return passed.but(constant_operands=constant_operands)


def fails(
    step: Step, case: Case, environment: Environment, cause: str, detail: str, *, ran: bool
) -> Result:
    kind = KINDS[environment.backend]
    detail = "" if detail in ("false", cause, "") else f" ({detail})"
    message = f"{case.name} fails on {_backend(environment)}: {cause}{detail}."
    return _result(step, case, "failed", kind.ran if ran else kind.built, message, cause)


def crashed(step: Step, case: Case, environment: Environment, error: str) -> Result:
    return fails(step, case, environment, "crashes or hangs", error.rstrip("."), ran=False)


def random(step: Step, case: Case, environment: Environment) -> Result:
    message = f"{_backend(environment)} runs {case.name}, but random outputs cannot be compared."
    return _result(step, case, "skipped", None, message, "random output")


def no_libraries(error: str) -> Result:
    return _STEP.failed("static", error, "libraries", summary="not made")


def not_compared(base: Result, *, asked: bool) -> Result:
    """Says that base has no libraries. It fails if base ``asked`` for the suite."""
    message = f"No case is compared, since base's libraries cannot be made. {base.message}"
    result = _STEP.warned("static", message, "base", summary="not compared")
    if not asked:
        return result
    message += "\nAccept this if the change repairs them."
    return result.but(status="failed", message=message, acceptable=True, content="base's libraries")
