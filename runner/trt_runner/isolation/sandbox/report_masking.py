"""Takes secrets out of a report."""

from collections.abc import Collection, Iterable
from typing import Any, Literal, get_args, get_origin

from trt_ci.report import CONFIG_RESULT_ID, Report
from trt_ci.results import AppliedRule, Record, Reproducer, Suggestion
from trt_runner.isolation.sandbox.masking import contains_secret, mask

# Code compares these, and no command's output reaches them.
_OUR_OWN = {"backend", "content", "target", "head", "base"}


def mask_report(report: Report, secrets: Iterable[str]) -> Report:
    """Returns the report with the same verdict and no secret in its text.

    A suggestion or a reproducer that holds one is left out, since with stars it would not work.
    """
    values = list(secrets)
    masked: Report = _masked(report, values) if values else report
    return masked


def _masked(value: Any, secrets: Collection[str]) -> Any:
    match value:
        case str():
            return value if value == CONFIG_RESULT_ID else mask(value, secrets)
        case list() | tuple():
            kept = (item for item in value if not _is_spoiled(item, secrets))
            return type(value)(_masked(item, secrets) for item in kept)
        case dict():
            return {_masked(key, secrets): _masked(item, secrets) for key, item in value.items()}
        case Reproducer() if _is_spoiled(value, secrets):
            return None
        case AppliedRule(link=str(link)) if mask(link, secrets) != link:
            return _masked(value.but(link=None), secrets)
        case Record():
            fields = type(value).model_fields
            return value.but(
                **{
                    name: _masked(item, secrets)
                    for name, item in value
                    if not (isinstance(item, str) and name in _OUR_OWN)
                    and not _is_choice(fields[name].annotation)
                }
            )
    return value


def _is_spoiled(value: object, secrets: Collection[str]) -> bool:
    match value:
        case Suggestion():
            return any(mask(text, secrets) != text for text in (value.path, value.replacement))
        case Reproducer():
            named = mask(value.file_name, secrets) != value.file_name
            return named or contains_secret(value.content, secrets)
    return False


def _is_choice(annotation: object) -> bool:
    return get_origin(annotation) is Literal or any(map(_is_choice, get_args(annotation)))
