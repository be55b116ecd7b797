"""Compiles a program with Torch-TensorRT, and reports how it was divided and what was rejected."""

from __future__ import annotations

import importlib
import operator
import re
import traceback
from typing import Any

import torch

from . import no_gpu, trt_log
from .converting import HALVES, convert
from .engine_ranges import corners_of, uncovered
from .loading import as_call, example_size, load, user_inputs
from .on_gpu import Engine, allow_tf32

_ORIGIN = "trtbot_origin"
_RAISED_BY_CUDA = re.compile("^CUDA (driver )?error: ")
_LAYER = re.compile(r"\]-\[[^\]]*/(\w+)\]")


def compile_program(
    source: dict[str, str], form: dict[str, Any], gpu: bool, **how: Any
) -> tuple[dict[str, Any], Engine | None]:
    if not gpu:
        no_gpu.answer_device_questions()
    importlib.import_module("torch_tensorrt")
    log = trt_log.listen()
    # Lowering folds constants on the device.
    allow_tf32(how["tf32"])
    report: dict[str, Any] = {"rejections": [], "uncovered": [], "placement": None, "fault": ""}
    # Compiling changes the program, so each pass gets its own.
    program, engine, plans = load(**source), None, list[int]()
    corners = corners_of(program, how["shapes"])

    def built(part: Any, inputs: Any, size: int) -> None:
        plans.append(size)
        for node, corner, text in uncovered(part, inputs, corners):
            report["uncovered"].append({"text": text, "corner": corner, "node": _described(node)})

    def reject(error: BaseException) -> None:
        report["rejections"].append(_rejection(error, log.errors))
        if gpu:
            raised = [str(error)] if _RAISED_BY_CUDA.search(str(error)) else []
            report["fault"] = next(iter([*log.of_device, *raised]), "")
        log.errors = []

    try:
        if gpu:
            report["placement"] = _placement(_compiled(program, form, "cuda", dryrun=True, **how))
            program = load(**source)
            module = _compiled(program, form, "cuda", **how)
            engine = Engine(program, module, "cuda", tf32=how["tf32"])
            plans = [
                len(getattr(part, "serialized_engine", b"") or b"") for part in module.children()
            ]
        else:
            with no_gpu.building_only(built, reject):
                report["placement"] = _placement(_compiled(program, form, "cpu", **how))
    except Exception as error:
        reject(error)
    return report | {"plan_bytes": sum(plans), "memory_bytes": log.memory}, engine


def _compiled(
    program: Any,
    form: dict[str, Any],
    device: str,
    shapes: dict[str, list[list[int]]],
    excluded: list[str],
    tf32: bool,
    dryrun: bool = False,
) -> Any:
    import torch_tensorrt
    from torch.export.passes import move_to_device_pass

    def as_input(name: str, fake: Any) -> Any:
        example = [example_size(size) for size in fake.shape]
        if fake.is_complex():
            # An Input has no complex type.
            return torch.ones(example, dtype=fake.dtype)
        if name not in shapes:
            return torch_tensorrt.Input(example, dtype=fake.dtype)
        # Torch-TensorRT optimizes for the example's shape, which the profile must therefore hold.
        low, opt, high = shapes[name]
        low = list(map(max, map(min, low, example), map(_least, fake.shape)))
        high = list(map(max, high, example))
        return torch_tensorrt.Input(min_shape=low, opt_shape=opt, max_shape=high, dtype=fake.dtype)

    _mark_origins(program)
    if form["converted"]:
        convert(program, HALVES[form["converted"]], set(form["kept"]))
    args, kwargs = as_call(program, user_inputs(program, as_input))
    return torch_tensorrt.dynamo.compile(
        program if device == "cpu" else move_to_device_pass(program, device),
        arg_inputs=args,
        kwarg_inputs=kwargs,
        # By default a part of under five nodes falls back, which hides what converts.
        min_block_size=1,
        torch_executed_ops={each for name in excluded for each in _overloads(name)},
        disable_tf32=not tf32,
        dryrun=dryrun,
    )


def _least(size: Any) -> int:
    """Returns 1, or 0 for an axis exported as one that may be empty, such as a cache's."""
    if not isinstance(size, torch.SymInt):
        return min(1, int(size))
    return 0 if size.node.shape_env.bound_sympy(size.node.expr).lower == 0 else 1


def _mark_origins(program: Any) -> None:
    """Notes each node's name in the part of ``meta`` that lowering keeps, as it renames them."""
    for module in program.graph_module.modules():
        for node in _computing(module) if isinstance(module, torch.fx.GraphModule) else ():
            node.meta["custom"] = {**node.meta.get("custom", {}), _ORIGIN: node.name}


def _overloads(name: str) -> list[Any]:
    """Returns the overloads of ``aten.add`` or ``aten.add.Tensor``, and none for ONNX's names."""
    namespace, kind, *overload = name.split(".")
    packet = getattr(getattr(torch.ops, namespace), kind, None)
    known = packet.overloads() if packet else []
    return [getattr(packet, each) for each in known if overload in ([], [each])]


def _placement(module: Any) -> dict[str, Any]:
    inside, outside, engines = list[Any](), _computing(module), 0
    for name, part in module.named_children():
        if "_run_on_acc" in name:
            inside, engines = inside + _computing(part), engines + 1
        elif "_run_on_gpu" in name:
            outside += _computing(part)
    return {
        "inside": [_operator(node) for node in inside],
        "outside": [each for node in outside for each in (_described(node), *_within(node))],
        "engines": engines,
    }


def _within(block: Any) -> list[dict[str, str]]:
    """Returns the nodes of a branch or a loop's body, which all fall back with their block."""
    held = (node.target for node in block.all_input_nodes if node.op == "get_attr")
    bodies = (operator.attrgetter(name)(block.graph.owning_module) for name in held)
    return [
        each | {"name": f"{block.name}/{each['name']}", "operator": _operator(block)}
        for body in bodies
        if isinstance(body, torch.fx.GraphModule)
        for node in _computing(body)
        for each in (_described(node), *_within(node))
    ]


def _computing(module: Any) -> list[Any]:
    calls = (node for node in module.graph.nodes if node.op == "call_function")
    return [node for node in calls if node.target is not operator.getitem]


def _operator(node: Any) -> str:
    target = node.target
    if isinstance(target, torch._ops.HigherOrderOperator):
        return f"higher_order.{target.name()}"
    if isinstance(target, (torch._ops.OpOverload, str)):
        return str(target)
    return f"{target.__module__}.{target.__name__}"


def _described(node: Any) -> dict[str, str]:
    trace = node.meta.get("stack_trace") or ""
    origin = node.meta.get("custom", {}).get(_ORIGIN, "")
    return {"name": node.name, "operator": _operator(node), "stack_trace": trace, "origin": origin}


def _rejection(error: BaseException, logged: list[str]) -> dict[str, Any]:
    """Describes an error, with the node whose layer TensorRT names or that was being converted."""
    frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__)]
    at = [frame.f_locals.get("n") for frame in frames if frame.f_code.co_name == "run_node"]
    nodes = [node for node in at if isinstance(node, torch.fx.Node) and node.op == "call_function"]
    held = (value for frame in frames for value in frame.f_locals.values())
    parts = [value.module for value in held if isinstance(value, torch.fx.Interpreter)]
    if parts and (layer := _LAYER.search(" ".join(logged))):
        # A converter may add to the node's name for each of its layers.
        named = (node for node in _computing(parts[-1]) if f"{layer[1]}_".startswith(f"{node}_"))
        nodes += sorted(named, key=lambda node: len(node.name))
    text = re.sub(r" at 0x[0-9a-f]+", "", str(error).partition("While executing %")[0].strip())
    if at and getattr(at[-1], "op", "") == "placeholder":
        return {"text": f"its input {at[-1]} cannot be bound: {text}", "node": None}
    return {
        "text": logged[0] if logged else f"{type(error).__name__}: {text}",
        "node": _described(nodes[-1]) if nodes else None,
    }
