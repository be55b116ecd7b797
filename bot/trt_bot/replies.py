"""What the bot answers to a command."""

from collections.abc import Collection

from trt_bot.slash_command import Mistake
from trt_ci.render import escape
from trt_ci.vocabulary import SUITES

_MODELS_SHOWN = 30

HELP = f"""\
| Command | Does |
|---|---|
| `/run-trt` | Checks the newest commit again |
| `/run-trt SUITE_OR_MODEL ...` | Checks only those, as a check run of its own |
| `/run-trt fresh` | Checks without the cache |
| `/run-trt FULL_SHA` | Approves that commit of a fork, and checks it |
| `/run-trt accept` | Accepts changes of interface, outputs, cost and score, and checking less |
| `/run-trt cancel` | Stops the checks that are under way |
| `/run-trt help` | Shows this |

Suites: {", ".join(f"`{suite}`" for suite in SUITES)}. Commands need write permission."""
CLOSED = "This pull request is closed. Reopen it to have it checked."
UNCLEAR_ACCEPTANCE = (
    "Nothing was accepted, since that may mean less than all. Write `/run-trt accept`, followed by "
    "the models or suites if it is only for those, and put any remark on the next line."
)
NOTHING_TO_ACCEPT = (
    "There is nothing to accept: no finished check of the newest commit shows a change of "
    "interface, outputs, cost or score, or that it checks less. A model that does not build or "
    "run cannot be accepted, and a run of some models or suites decides no check, so it needs no "
    "acceptance."
)
NOTHING_TO_CANCEL = "There is nothing to cancel: no check is under way."


def not_allowed(login: str) -> str:
    return (
        f"`/run-trt` needs write permission on this repository, which {escape.code(login)} "
        "does not have. Ask a maintainer to run it."
    )


def mistyped(mistake: Mistake, models: Collection[str]) -> str:
    text = f"Nothing was run: {escape.code(mistake.word[:100])} is not a suite, model or option."
    if mistake.meant:
        text += f" Did you mean {escape.code(mistake.meant)}?"
    if models:
        names = ", ".join(escape.code(name) for name in sorted(models)[:_MODELS_SHOWN])
        text += f"\n\nModels: {names}{', …' if len(models) > _MODELS_SHOWN else '.'}"
    return f"{text}\n\n{HELP}"


def approval_needed(sha: str) -> str:
    return (
        "This commit comes from a fork, and checking it runs its code on your runners. "
        f"Once you have read it, someone with write permission can approve it:\n\n{_line(sha)}"
    )


def wrong_commit(given: str, head: str) -> str:
    cause = "is not the newest commit"
    if head.startswith(given):
        cause = "is abbreviated, and a short SHA can be forged"
    return f"Nothing was run: `{given}` {cause}. To check the newest commit:\n\n{_line(head)}"


def _line(sha: str) -> str:
    return f"```\n/run-trt {sha}\n```"
