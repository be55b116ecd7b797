"""The body of one suggested change in a review."""

from trt_ci.diffs import as_patch
from trt_ci.render import escape
from trt_ci.results import Suggestion
from trt_ci.summary.offers import Offer, offers

_SENTENCE_LENGTH = 1000


def render_suggestion(suggestion: Suggestion) -> str:
    # Markdown would turn these two into other characters, and the click would commit those.
    if "\r" in suggestion.replacement or "\0" in suggestion.replacement:
        block = escape.fenced(escape.visible_lines(as_patch(suggestion).rstrip("\n")), "diff")
    else:
        block = escape.fenced(suggestion.replacement, "suggestion")
    return f"{explanation(*offers([suggestion]))}\n\n{block}\n"


def explanation(offer: Offer) -> str:
    """What the change does, what it gives up and what it rests on."""
    parts = (offer.title, offer.cost, offer.trial)
    return "\n\n".join(escape.text(escape.clip(part, _SENTENCE_LENGTH)) for part in parts if part)
