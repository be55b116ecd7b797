"""Tells which paths of a folder a command uses, in any of its processes and in any language."""

from trt_runner.isolation.tracing.trace import Trace, Use

__all__ = ["Trace", "Use"]
