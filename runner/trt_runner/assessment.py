"""Turns loaded models into judged results: runs the suites, applies the rules, compares."""

from dataclasses import replace

from trt_ci.config import Config
from trt_ci.judge import judge
from trt_ci.results import Note, Result
from trt_ci.rules import apply_rules, stale_rules
from trt_runner.loader import Loaded, load
from trt_runner.scheduler import Scheduler
from trt_runner.side import Side
from trt_runner.suites.base import Checked
from trt_runner.suites.registry import SUITES
from trt_runner.venue import Venue


class Assessor:
    def __init__(self, venue: Venue, head: dict[str, Loaded], base: dict[str, Loaded]) -> None:
        self._venue = venue
        self._scheduler = Scheduler(venue)
        sides = [(venue.base, base)] if venue.base else []
        *before, self.head = self._scheduler.check(*sides, (venue.head, head))
        self.base = before[0] if before else {}
        self._base_results = None
        if venue.base:
            found = [result for checked in self.base.values() for result in checked.results]
            self._base_results = self._ruled(found + self._whole(venue.base), venue.base)
        self._head_whole = self._whole(venue.head)
        self._compared = {name: self._compare(name, one) for name, one in self.head.items()}

    @property
    def any_changed(self) -> bool:
        """Whether head has a model that base does not have, byte for byte."""
        return bool({one.key for one in self.head.values()} - {b.key for b in self.base.values()})

    def results(self) -> list[Result]:
        return self._judged(self._compared, self._venue.head)

    def results_with(self, config: Config) -> list[Result]:
        """What the check would find if head had this config. Only changed models run again."""
        venue = self._venue
        models = {name: config.models.get(name, m) for name, m in venue.head.models.items()}
        side = replace(venue.head, config=config, models=models)
        changed = {
            name: load(name, side, venue.request, venue.pool, venue.cache)
            for name, model in models.items()
            if model != venue.head.models[name]
        }
        [again] = self._scheduler.check((side, changed))
        compared = {name: self._compare(name, checked) for name, checked in again.items()}
        return self._judged(self._compared | compared, side)

    def notes(self) -> list[Note]:
        return [
            Note(kind="info", message=f"On base, {name} does not load, so any fault counts as new.")
            for name, checked in self.base.items()
            if not checked.task and name in self.head and self.head[name].task
        ]

    def _whole(self, side: Side) -> list[Result]:
        return [r for name in self._venue.suites for r in SUITES[name].whole(side, self._venue)]

    def _compare(self, name: str, checked: Checked) -> list[Result]:
        for suite in self._venue.suites:
            results = SUITES[suite].compare(checked, self.base.get(name), self._venue)
            checked = replace(checked, results=results)
        order = list(SUITES)
        return sorted(checked.results, key=lambda result: order.index(result.suite))

    def _ruled(self, results: list[Result], side: Side) -> list[Result]:
        venue, request = self._venue, self._venue.request
        ruled = apply_rules(side.config.rules, results, venue.environment)
        # In a partial run, a rule may be meant for a check that was left out.
        if not (request.selection.suites or request.selection.models or request.only_file):
            ruled += stale_rules(side.config, results, venue.environment, compared=bool(venue.base))
        return ruled

    def _judged(self, by_model: dict[str, list[Result]], side: Side) -> list[Result]:
        results = [result for results in by_model.values() for result in results]
        return judge(self._ruled(results + self._head_whole, side), self._base_results)
