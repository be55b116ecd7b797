"""How a dataset's score reads, and which way is worse."""

from trt_ci import wording
from trt_ci.config.schema import Dataset


def score(dataset: Dataset, value: float) -> str:
    name = "MAE" if dataset.metric == "mae" else dataset.metric.rpartition(":")[2]
    figure = wording.score(value, is_share=bool(dataset.top_k))
    return f"top-{dataset.top_k} {figure}" if dataset.top_k else f"{name} {figure}"


def worsening(dataset: Dataset, before: float, after: float) -> float:
    # Rounded, so that a drop of exactly max_drop is allowed.
    return round(after - before if dataset.falls_as_it_improves else before - after, 9)


def distance_from_expected(dataset: Dataset, value: float) -> float:
    return 0 if dataset.expected is None else round(abs(value - dataset.expected), 9)


def margin(dataset: Dataset) -> str:
    """Words ``max_drop``, in the unit that the score is given in."""
    if dataset.top_k:
        return (
            f"{100 * dataset.max_drop:g} percentage point{'' if dataset.max_drop == 0.01 else 's'}"
        )
    return f"{dataset.max_drop:g}"
