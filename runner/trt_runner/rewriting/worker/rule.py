"""A rewrite rule: a pattern, a condition and a replacement.

A rewrite starts from a rejected node, and uses onnxscript's patterns without its driver, which
rewrites everywhere and renames other nodes.
"""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import onnx_ir as ir
from onnxscript.rewriter.pattern import Pattern

from trt_runner.rewriting.worker.obstacles import REJECTED
from trt_runner.rewriting.worker.site import Site

MICROSOFT, ML = "com.microsoft", "ai.onnx.ml"
Outputs = Sequence[ir.Value | None]


@dataclass(frozen=True, eq=False, kw_only=True)
class Rule:
    id: str
    title: str
    operators: Collection[str] = ()
    """Of the pattern's last node, which is the one to be replaced. With none, any."""
    domains: Collection[str] = ("",)
    pattern: Callable[..., Any] | None = None
    """In onnxscript's language. Without one, the pattern is that node alone."""
    condition: Callable[[Site], object] = lambda site: True
    """Whether the match has the form that TensorRT rejects."""
    replacement: Callable[[Site], Outputs]
    """Returns a new value for each of the node's outputs, or raises ``RefusalError``."""
    fixes: Collection[str] = (REJECTED,)
    """The kinds of obstacle that call for it, such as the ids of version rules."""
    only_where_blamed: bool = False
    """TensorRT takes some matches. Otherwise one rejected match stands for all."""
    reshapes: bool = False
    """Later tensors may get other shapes than the file declares."""
    caveat: str = ""

    @cached_property
    def matcher(self) -> Pattern | None:
        return Pattern(self.pattern) if self.pattern else None
