"""Searches for an edit to an exported model's source or export call that removes its failure."""

import heapq
import re
import time
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import count as counter

from trt_ci.diffs import suggestions_between
from trt_ci.errors import TrtbotError
from trt_ci.render.escape import clip
from trt_ci.report import Note
from trt_ci.results import Result, Suggestion
from trt_ci.wording import count, listing
from trt_runner.check import proof, rewrites
from trt_runner.check.judging import Assessment
from trt_runner.check.trials import (
    NoRepairError,
    Search,
    Trial,
    evidence_for,
    identity,
    without_overlaps,
)
from trt_runner.isolation.limits import repair_trials
from trt_runner.repair.clues import gather, symptom_of, text_of, warnings_of
from trt_runner.repair.records import Candidate, GraphRewrite, Proposal, Symptom

MAX_SECONDS = 600
"""No trial starts later than this after the first search began."""
MAX_EDITS = 3
_PROPOSE = "trt_runner.repair.worker.proposal:propose"
_AFTER_ALL_OTHERS = 100
_TITLE_CHARACTERS, _CAUSE_CHARACTERS = 200, 100
_GROUPS = ("others", "rejected", "traced")
"""What TensorRT rejects and what fails at some sizes are mostly separate faults."""


@dataclass(frozen=True)
class _Patch:
    """Edits that are made one after the other."""

    edits: tuple[Candidate, ...] = ()

    @property
    def texts(self) -> dict[str, str]:
        return {path: text for edit in self.edits for path, text in edit.texts.items()}

    @property
    def title(self) -> str:
        titles = (clip(edit.title, _TITLE_CHARACTERS) for edit in self.edits)
        return ". ".join(dict.fromkeys(titles))


@dataclass
class Repairs:
    """Finds verified repairs of a tree's exported models, within a budget for each."""

    search: Search
    suggestions: list[Suggestion] = field(default_factory=list)
    notes: list[Note] = field(default_factory=list)
    cured: set[str] = field(default_factory=set)
    """The ids of the results that the suggestions fix."""
    deadline: float = field(default_factory=lambda: time.monotonic() + MAX_SECONDS)

    def find(self) -> None:
        """Fills ``suggestions``, and ``notes`` for each model that is left with none."""
        results, sides = self.search.found.results, self.search.found.sides
        # A repair would follow a config that asks less than base's down.
        lowered = {result.model for result in results if result.asks_less}
        for name, model in sides.head.models.items() if sides and repair_trials() else ():
            if model.export and name not in lowered:
                own = _ModelSearch(self.search, name, self.deadline)
                found = [g for g in _GROUPS if _failures(self.search.found, name, g)]
                # Beside a failure, a tracer's warning is only a clue.
                for group in [group for group in found if group != "traced"] or found:
                    failures = _failures(self.search.found, name, group)
                    if any(failure.id not in self.cured for failure in failures):
                        self._keep(own.run(group))
                self.notes += own.notes()

    def _keep(self, parts: list[Suggestion]) -> None:
        both = self.suggestions + parts
        if without_overlaps(both) == both:
            self.cured |= {cured for part in parts for cured in part.fixes}
            # A repair is withdrawn once the failures that it names are accepted.
            blocking = {result.id for result in self.search.found.results if result.blocks}
            for part in parts:
                named = [cured for cured in part.fixes if cured in blocking] or part.fixes
                self.suggestions.append(part.but(fixes=named))


def _failures(found: Assessment, name: str, group: str) -> list[Result]:
    """Returns those of a model's failures that an edit may cure: in one of the groups."""
    own = (result for result in found.results if result.model == name)
    return [r for r in own if (symptom := symptom_of(r)) and _group_of(symptom) == group]


def _group_of(symptom: Symptom) -> str:
    return symptom if symptom in _GROUPS else "others"


def _cause(failure: Result) -> Hashable:
    """Tells two exceptions of one export apart, since the second is the next thing to fix."""
    said = (re.sub(r"\d", "", f"{each.type} {each.message}") for each in failure.raised[:1])
    return identity(failure), *(text[:_CAUSE_CHARACTERS] for text in said)


class _ModelSearch:
    """Tries one model's candidates, the likeliest first. One that helps is built upon."""

    def __init__(self, search: Search, name: str, deadline: float) -> None:
        assert search.found.sides
        self._search, self._name, self._found = search, name, search.found
        self._head, self._base = search.found.sides.head, search.found.sides.base
        self._deadline, self._group = deadline, ""
        self._queue: list[tuple[float, int, _Patch]] = []
        self._order = counter()
        self._seen: list[dict[str, str]] = []
        self._examples: list[list[int]] = []
        self._trials = 0
        self._refused: list[str] = []
        self._unread: dict[str, str] = {}
        self._untried, self._failed = 0, False

    def run(self, group: str) -> list[Suggestion]:
        """Returns the parts of a repair of one of the model's groups of failures, or none."""
        self._group, self._queue, refused = group, [], len(self._refused)
        self._propose(_Patch(), self._found, _failures(self._found, self._name, group), 0)
        for parts in self._search.verified(self._next_trials(), self._refused.append):
            del self._refused[refused:]
            return parts
        self._untried += sum(len(patch.edits) == 1 for _, _, patch in self._queue)
        # Most of the tracer's warnings do no harm, and need no repair.
        self._failed = group != "traced"
        return []

    def notes(self) -> list[Note]:
        """Returns a note on what was tried in vain, if anything was."""
        if not (self._failed and (self._refused or self._unread or self._untried)):
            return []
        budget = f"{count(repair_trials(), 'trial')} and {MAX_SECONDS // 60} minutes"
        sentences = [f"No repair was found for {self._name}, with a budget of {budget}."]
        sentences += [f"({n}) {reason}" for n, reason in enumerate(self._refused, 1)]
        if self._untried:
            sentences.append(f"The budget left {count(self._untried, 'candidate')} untried.")
        sentences += [
            f"{path} was not searched, since {why}." for path, why in self._unread.items()
        ]
        return [Note(kind="info", message=" ".join(sentences))]

    def _propose(
        self, patch: _Patch, state: Assessment, failures: Sequence[Result], rank: float
    ) -> None:
        """Queues the edits that may cure a patched tree's failures, each added to its patch."""
        assert state.sides
        name, pool, side = self._name, self._search.pool, state.sides.head
        task, on_base = state.head[name].task, state.base.get(name)
        # Without a file of its own, a patched export is still to make head's.
        other = (on_base and on_base.task) or self._found.head[name].task
        clues, unread = gather(name, failures, (side, self._base), (task, other))
        self._unread |= unread
        if task and "rejected" in clues.symptoms and not patch.edits:
            self._search.progress(f"repairing {name}: rewriting the graph")
            if graph := rewrites.rewritten(side, task, pool):
                title, cost = rewrites.title_of(graph), rewrites.cost_of(graph)
                step = GraphRewrite(title=title, cost=cost, tensorrt=side.target.tensorrt)
                clues = clues.but(rewrite=step)
        if not (clues.files or clues.rewrite):
            return
        try:
            env = self._head.worker_env(pool.isolation, "reference")
            proposal = pool.ask(env, _PROPOSE, clues, Proposal)
        except TrtbotError as error:
            self._unread["The source"] = f"parsing it failed ({str(error).rstrip('.')})"
            return
        self._unread |= proposal.unparsed
        if not patch.edits:
            self._examples = proposal.examples
        allowed = {file.path for file in filter(None, [*clues.files, clues.config])}
        settled = {edit.argument for edit in patch.edits if edit.argument}
        for edit in proposal.candidates:
            if edit.argument in settled or not edit.texts.keys() <= allowed:
                continue
            if patch.edits and any(each.alone for each in (*patch.edits, edit)):
                continue
            entry = rank + edit.rank, next(self._order), _Patch((*patch.edits, edit))
            if entry[2].texts not in self._seen and not self._is_empty(entry[2]):
                self._seen.append(entry[2].texts)
                heapq.heappush(self._queue, entry)

    def _is_empty(self, patch: _Patch) -> bool:
        return all(text == self._text(path) for path, text in patch.texts.items())

    def _text(self, path: str) -> str:
        file = self._head.file
        return file.text if file and file.path == path else text_of(self._head, path)

    def _next_trials(self) -> Iterator[Trial[list[Suggestion]]]:
        """Yields the best patch of the queue, for as long as the budget lasts."""
        while self._queue and self._trials < repair_trials() and time.monotonic() <= self._deadline:
            _, _, patch = heapq.heappop(self._queue)
            self._trials += 1
            of_budget = f"trial {self._trials} of at most {repair_trials()}"
            self._search.progress(f"repairing {self._name}, {of_budget}: {patch.title}")
            files = {path: text.encode() for path, text in patch.texts.items()}
            yield Trial(patch.title, files, partial(self._judge, patch))

    def _judge(self, patch: _Patch, after: Assessment) -> list[Suggestion]:
        found, name, group = self._found, self._name, self._group
        failures, left = _failures(found, name, group), _failures(after, name, group)
        # `new_constants` judges the warnings.
        left = [] if group == "traced" else left
        if left or (worse := proof.setbacks(found, after)):
            troubles = left or worse
            curable = [r for r in troubles if r.model == name and symptom_of(r)]
            known = set(map(_cause, failures if left else []))
            new = next((r for r in troubles if _cause(r) not in known), None)
            # An export that raised before, and now raises otherwise, may have come further.
            rank = 0.75 if new and not found.head[name].task else _AFTER_ALL_OTHERS
            self._build_on(patch, after, curable, 0 if self._has_helped(after) else rank)
            if not new:
                raise NoRepairError("the failure stays")
            raise NoRepairError(f"{new.id} then says “{clip(new.brief, _TITLE_CHARACTERS)}”")
        if proof.undoes(after, patch.texts, self._search.pool):
            raise NoRepairError("that would only undo the pull request")
        frees = any(symptom_of(failure) in ("sizes", "frozen", "traced") for failure in failures)
        if places := proof.new_constants(name, found, after, patch.edits, frees=frees):
            self._build_on(patch, after, failures, 0)
            raise NoRepairError(f"the tracer then records a constant at {listing(places, 3)}")
        pool, unproven = self._search.pool, group == "traced"
        basis = proof.basis(found, after, pool, self._examples, patch.edits, needs_harm=unproven)
        return self._as_suggestions(patch, after, basis)

    def _build_on(
        self, patch: _Patch, after: Assessment, failures: Sequence[Result], rank: float
    ) -> None:
        # A check that only warns is worth one trial.
        if failures and len(patch.edits) < MAX_EDITS and self._group != "traced":
            # It goes before the other forms of the edit that it follows.
            self._propose(patch, after, failures, rank - len(patch.edits) / 2)

    def _as_suggestions(self, patch: _Patch, after: Assessment, basis: str) -> list[Suggestion]:
        troubles = (r for r in self._found.results if r.blocks or symptom_of(r))
        cured = proof.gone(troubles, after, ("failed", "warned"))
        parts = [
            part
            for path, text in patch.texts.items()
            for part in suggestions_between(path, self._text(path), text)
        ]
        costs = [edit.cost for edit in patch.edits]
        if len(parts) > 1:
            files = listing(list(patch.texts))
            costs.append(f"Apply all {len(parts)} parts of this repair, in {files}.")
        shared = {
            "title": patch.title,
            "cost": " ".join(filter(None, costs)),
            "evidence": evidence_for(cured, after),
            "basis": basis,
            "fixes": [result.id for result in cured],
        }
        return [part.but(**shared) for part in parts]

    def _has_helped(self, after: Assessment) -> bool:
        """Whether a patch has removed one fault, so that the failure is now another's."""
        assert after.sides
        name, found = self._name, self._found
        old, new = found.head[name].task, after.head[name].task
        if not (old and new):
            return bool(new)
        if len(warnings_of(after.sides.head, name)) < len(warnings_of(self._head, name)):
            return True

        def places(state: Assessment) -> set[Hashable]:
            failures = _failures(state, name, self._group)
            return {(identity(r), *(node.name for node in r.nodes)) for r in failures}

        # Another exporter or opset gives the same nodes other names.
        alike = (old.facts.ir_version, old.facts.opsets) == (new.facts.ir_version, new.facts.opsets)
        return alike and bool(places(found) - places(after))
