"""Parses the suspect files, and gathers the edits of every kind as candidates."""

from collections.abc import Iterator

import libcst as cst

from trt_runner.repair.records import Candidate, Clues, Proposal
from trt_runner.repair.worker.kinds import (
    casts,
    constant_sizes,
    dynamic_axes,
    equivalents,
    example_batch,
    exporter,
    folding,
    literal_sizes,
    opset,
    outdated_call,
    rewrite_step,
    size_branch,
    squeeze,
)
from trt_runner.repair.worker.source import Edit, Source, spliced
from trt_runner.repair.worker.suspects import Suspects

_KINDS = (
    *(dynamic_axes, casts, literal_sizes, squeeze, size_branch, equivalents, constant_sizes),
    *(outdated_call, example_batch, opset, exporter, folding, rewrite_step),
)
_MOST_CANDIDATES = 20


def propose(clues: Clues) -> Iterator[Proposal]:
    """Yields the candidates for a failure, the likeliest first."""
    sources, unparsed = [], {}
    for file in clues.files:
        try:
            sources.append(Source(file))
        except cst.ParserSyntaxError as error:
            unparsed[file.path] = f"it is not valid Python near line {error.raw_line}"
        except RecursionError:
            unparsed[file.path] = "its expressions are nested too deeply"
    suspects = Suspects(clues, sources)
    # A check that only warns is worth one export, with an edit of the warned lines.
    only_warns = clues.symptoms == ["traced"]
    kinds = (casts, size_branch) if only_warns else _KINDS
    found = (edit for kind in kinds for edit in kind.edits(suspects) if edit.splices)
    edits = sorted(found, key=lambda edit: edit.rank)[: 1 if only_warns else None]
    candidates: list[Candidate] = []
    for candidate in (_candidate(edit, clues) for edit in edits[: 2 * _MOST_CANDIDATES]):
        if candidate.texts and all(candidate.texts != other.texts for other in candidates):
            candidates.append(candidate)
    yield Proposal(
        candidates=candidates[:_MOST_CANDIDATES], unparsed=unparsed, examples=suspects.examples
    )


def _candidate(edit: Edit, clues: Clues) -> Candidate:
    texts = {
        file.path: text
        for file in filter(None, [*clues.files, clues.config])
        if (text := spliced(file.text, [s for s in edit.splices if s.path == file.path]))
        != file.text
    }
    return Candidate(texts=texts, **{k: v for k, v in vars(edit).items() if k != "splices"})
