"""Scores the user's own model on the dataset, beside the file."""

from collections.abc import Iterator
from contextlib import closing

from trt_ci.results import Result
from trt_runner.execution.scoring.evaluation import Evaluation
from trt_runner.execution.session import ModelSession
from trt_runner.execution.user_code.model import UserModel
from trt_runner.suites.parity import messages
from trt_runner.suites.step import Step


def check(session: ModelSession, step: Step) -> Iterator[Result]:
    if (dataset := session.task.model.dataset) is None:
        return
    with closing(Evaluation(session, dataset)) as evaluation:
        exported = evaluation.score(session.reference).value
        with closing(UserModel(session.task)) as model:
            batch = next(session.inputs.from_archive(dataset.path))
            model.pair_with(batch, session.reference.run(batch))
            if dataset.own_metric or (name := evaluation.scored_output.name) in model.pairs:
                native = evaluation.score(model)
                yield messages.against_native_score(step, session.task, dataset, native, exported)
            else:
                yield messages.scored_output_is_missing(step, session.task, name)
