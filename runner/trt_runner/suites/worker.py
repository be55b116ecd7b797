"""Runs in a worker: gives a step the sessions of its scope."""

import gc
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, closing
from pkgutil import resolve_name

from trt_ci.results import Record, Result
from trt_runner.backends.task import KeptOutputs, Task
from trt_runner.execution.session import ModelSession
from trt_runner.isolation.workers.channel import channel
from trt_runner.suites.step import CodeUses, ModelCall, PairCall, SideFolder

_current: list[ModelSession] = []


def release(_: Record) -> Iterable[Result]:
    """Frees the last model's engines, sessions and files."""
    if _current:
        _current.pop().close()
        # Engines and the parts of a session refer to each other.
        gc.collect()
    return ()


def perform_on_model(call: ModelCall) -> Iterator[Result]:
    if _current and not _current[0].serves(call.task):
        release(call)
    if not _current:
        _current.append(ModelSession(call.task))
    yield from resolve_name(call.step.entry_point)(_current[0], call.step)


def outputs_to_keep(task: Task) -> Iterator[KeptOutputs]:
    """Yields the outputs at hand, but none of a random model, whose draws depend on its runs."""
    for session in _current:
        if session.task == task and "reference" in vars(session) and not session.random_nodes:
            yield session.reference.recent.to_keep()


def code_uses(folder: SideFolder) -> Iterator[CodeUses]:
    """Yields what all steps' children have read, since later steps reuse an earlier child."""
    traces = [trace for trace in channel.traces if trace.folder == folder.path]
    uses = {use for trace in traces for use in trace.uses}
    yield CodeUses(uses=list(uses), complete=all(trace.complete for trace in traces))


def perform_on_pair(call: PairCall) -> Iterator[Result]:
    with ExitStack() as sessions:
        head, base = (task and _session_for_pair(task, sessions) for task in (call.head, call.base))
        if base:
            base.kept_outputs = call.base_outputs
        yield from resolve_name(call.step.entry_point)(head, base, call.step)


def _session_for_pair(task: Task, sessions: ExitStack) -> ModelSession:
    """Returns the model's own session, with its outputs, unless drift would seed its nodes."""
    if _current and _current[0].serves(task) and not _current[0].random_nodes:
        return _current[0]
    return sessions.enter_context(closing(ModelSession(task)))
