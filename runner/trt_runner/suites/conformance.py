"""Which of ONNX's own backend tests did this change gain or lose?"""

from trt_ci.config import Conformance as Settings
from trt_ci.results import Result
from trt_runner.side import Side
from trt_runner.suites.base import Suite
from trt_runner.venue import Venue


class Conformance(Suite):
    def whole(self, side: Side, venue: Venue) -> list[Result]:
        """Head's config decides for both sides, or base would lack the failures that head has."""
        request, settings = venue.request, venue.head.config.conformance
        some_models = request.only_file or request.selection.models
        if "conformance" not in venue.asked_for and (settings is None or some_models):
            return []
        from trt_runner.conformance.sides import results_of

        return results_of(side, settings or Settings(), venue)
