"""Does the builder accept the model's optimisation profiles?"""

import re
from collections.abc import Iterator

from trt_ci.results import Result
from trt_ci.wording import listing
from trt_runner.native_text import plain
from trt_runner.space import extent_of, label
from trt_runner.subject import Subject
from trt_runner.suites.base import Step
from trt_runner.workers.channel import NotRunError


def check(subject: Subject, step: Step) -> Iterator[Result]:
    build, kind, spaces = subject.build, subject.task.kind, subject.spaces
    if not any(space.dims for space in spaces):
        return
    if any(refusal.stage != "profile" for refusal in build.refusals):
        raise NotRunError("the model does not build")
    complaints = [*(refusal.text for refusal in build.refusals), *build.inconsistencies]
    if not complaints:
        ranges = "; ".join(extent_of(space) for space in spaces)
        yield step.result(
            "passed", kind.built, f"{kind.title} builds with {ranges}.", summary=ranges
        )
        return
    corners = dict.fromkeys(re.findall(r"\bk(MIN|OPT|MAX)\b", " ".join(complaints)))
    at = listing(
        [
            f"{c.lower()} ({label(spaces[0].corner(c.lower()))})" if len(spaces) == 1 else c.lower()
            for c in corners
        ]
    )
    tag = subject.bench.named_in(complaints[0])
    origins = [subject.bench.origins[tag]] if tag else []
    guessed = spaces[0].guessed
    verb = (
        "refuses the profile"
        if build.refusals
        else "builds, but warns that the profile is not self-consistent"
    )
    yield step.result(
        "warned" if guessed else "failed",
        kind.built,
        f"{kind.title} "
        f"{verb}{f' at {at}' if at else ''}{f' in node {origins[0]}' if origins else ''}: "
        f"{plain(complaints[0])}. "
        + (
            f"trtbot guessed the sizes of {listing(guessed)}; give the real ones under `dims`."
            if guessed
            else "Make the model dynamic there, or narrow `dims`."
        ),
        summary=f"profile fails{f' at {origins[0].node.name}' if origins else ''}",
        fault="profile",
        nodes=[origin.node for origin in origins],
    )
