"""Picks and groups results by their kind."""

from trt_ci.summary.selection import grouped, is_probe, passes

__all__ = ["grouped", "is_probe", "passes"]
