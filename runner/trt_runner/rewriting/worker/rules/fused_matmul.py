"""ONNX Runtime's fusion of a MatMul with the Transposes before it and a factor."""

from typing import Any

from trt_runner.rewriting.worker.rule import MICROSOFT, Outputs, Rule
from trt_runner.rewriting.worker.site import Site


def _operand(site: Site, value: Any, letter: str) -> Any:
    swapped, rotated = site.attribute(f"trans{letter}"), site.attribute(f"transBatch{letter}")
    if not (swapped or rotated) or (rank := site.rank(value)) < 2:
        return value
    # With transBatch, the first axis belongs to the matrix and the batch axes follow it.
    order = [*range(1, rank - 1), 0, rank - 1] if rotated else list(range(rank))
    return site.op.Transpose(value, perm=order[:-2] + order[:-3:-1] if swapped else order)


def replacement(site: Site) -> Outputs:
    (a, b), alpha = site.inputs(2), site.attribute("alpha", 1.0)
    product = site.op.MatMul(_operand(site, a, "A"), _operand(site, b, "B"))
    return [product if alpha == 1 else site.op.Mul(product, alpha)]


RULE = Rule(
    id="fused-matmul",
    title="Write FusedMatMul as Transpose, MatMul and Mul",
    operators=["FusedMatMul", "TransposeMatMul"],
    domains=[MICROSOFT],
    replacement=replacement,
)
