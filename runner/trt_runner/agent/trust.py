"""Which jobs get the operator's credentials, and what the others go without."""

import re
from collections.abc import Iterable, Mapping

from trt_ci.protocol.messages import Assignment
from trt_ci.report import Note, Report
from trt_runner.isolation.sandbox.terms import harmless_pip_settings

_HARMLESS_VARIABLE = re.compile(
    r"PATH|HOME|USER|LOGNAME|LANG|LC_\w+|TZ|TMPDIR|LD_LIBRARY_PATH|PYTHON\w+|VIRTUAL_ENV"
    r"|CONDA_PREFIX|CUDA_\w+|SSL_CERT_(FILE|DIR)|REQUESTS_CA_BUNDLE|GIT_SSL_CA(INFO|PATH)"
    r"|(?i:(https?|no)_proxy)"
)
_SECRET_NAME = re.compile(r"(TOKEN|SECRET|PASSWORD|PASSWD|KEY)$", re.IGNORECASE)
_SHORTEST_NAMED_SECRET = 8


def repository_pattern(entry: str) -> str:
    """Returns an entry of ``TRTBOT_TRUSTED_REPOSITORIES``, or raises ``ValueError``."""
    if not re.fullmatch(r"[\w-]+/(\*|[\w.-]+)", entry, re.ASCII) or entry.endswith(".git"):
        # An address may hold a token.
        shown = "an address" if re.search("[:@]", entry) else repr(entry)
        raise ValueError(f"write owner/name or owner/*, with commas between, and not {shown}")
    return entry


def distrust(job: Assignment, trusted: Iterable[str]) -> str | None:
    """Returns why the job gets no credentials, or None if it gets them."""
    name = job.repository.lower()
    if {name, f"{name.partition('/')[0]}/*"}.isdisjoint(trusted):
        cause = f"{job.repository} is not in its TRTBOT_TRUSTED_REPOSITORIES"
        remedy = "If the job needs one, ask the operator to add the repository."
    elif job.from_fork:
        cause = "it runs a fork's code"
        remedy = "If the job needs one, push the commit to a branch of the repository."
    else:
        return None
    return f"The runner gave this job no secret or private variable, since {cause}. {remedy}"


def private_variables(environ: Mapping[str, str]) -> list[str]:
    """Returns the variables that may hold a credential, which is all but the well-known ones."""
    of_pip = harmless_pip_settings(environ)
    return [name for name in environ if not (_HARMLESS_VARIABLE.fullmatch(name) or name in of_pip)]


def inherited_secrets(environ: Mapping[str, str], *, sandbox: bool) -> list[str]:
    """Returns the values of variables that can reach a job's output and look like credentials."""

    def is_secret(name: str, value: str) -> bool:
        if sandbox and not name.lower().endswith("_proxy"):
            return False
        named = _SECRET_NAME.search(name) and len(value) >= _SHORTEST_NAMED_SECRET
        return bool(named or re.search(r"://[^/\s]+@", value))

    return [v for k, v in environ.items() if not k.startswith("TRTBOT_") and is_secret(k, v)]


def with_reason(report: Report, reason: str) -> Report:
    """Returns the report with a note on the missing credentials, if something was not produced."""
    unmade = any(
        result.status == "error" or (result.status == "failed" and result.prerequisite)
        for result in report.results
    )
    return report.but(notes=[*report.notes, Note(message=reason)]) if unmade else report
