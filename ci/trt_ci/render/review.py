"""The body of one suggested change in a review."""

from trt_ci.diffs import as_patch
from trt_ci.render import escape, wording
from trt_ci.results import Suggestion

_SENTENCE_LENGTH = 1000


def render_suggestion(suggestion: Suggestion) -> str:
    # Markdown would turn these two into other characters, and the click would commit those.
    if "\r" in suggestion.replacement or "\0" in suggestion.replacement:
        block = escape.fenced(escape.visible_lines(as_patch(suggestion).rstrip("\n")), "diff")
    else:
        block = escape.fenced(suggestion.replacement, "suggestion")
    return f"{explanation(suggestion)}\n\n{block}\n"


def explanation(suggestion: Suggestion) -> str:
    """What the change does, what it gives up and what it rests on."""
    parts = (suggestion.title or "Suggested change", suggestion.cost, wording.trial(suggestion))
    return "\n\n".join(escape.text(escape.clip(part, _SENTENCE_LENGTH)) for part in parts if part)
