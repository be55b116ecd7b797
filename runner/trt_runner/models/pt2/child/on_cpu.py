"""Runs a program on the CPU, node by node.

FP16 and BF16 are computed in FP32, and then rounded where a GPU would store them.
"""

from __future__ import annotations

import functools
import operator
from dataclasses import dataclass, field
from typing import Any

import torch

from .converting import HALVES, fitted
from .loading import user_inputs


@dataclass
class _Run:
    feed: dict[str, Any]
    converted: Any
    rounded: list[Any]
    kept: set[str]
    following: dict[str, int]
    shown: set[str]
    measured: set[str]
    values: dict[str, Any] = field(default_factory=dict)
    figures: dict[str, list[Any]] = field(default_factory=dict)

    def note(self, name: str, value: Any) -> None:
        if name in self.shown:
            # A later node may write to it in place.
            self.values[name] = value.clone() if isinstance(value, torch.Tensor) else value
        if name in self.measured:
            self.figures[name] = [value.abs().max() if value.numel() else 0.0, value.numel()]


class OnCpu:
    def __init__(self, program: Any) -> None:
        self._program = program
        self._guards = getattr(program.module(), "_guards_fn", lambda *_: None)
        stored = {**program.state_dict, **program.constants}
        self._stored = {name: _widened(value) for name, value in stored.items()}
        self._state: dict[str, Any] = {}

    def run(
        self,
        feed: dict[str, Any],
        form: dict[str, Any],
        places: list[int],
        shown: list[str],
        peaks: list[str],
        seeded: bool,
        written: list[str],
        resume: bool,
    ) -> list[Any]:
        """Returns the outputs at these places, the shown tensors, and each peak and its size.

        Unless it is to ``resume``, it starts with the buffers and the ``written`` as exported.
        """
        program = self._program
        if not resume:
            specs = program.graph_signature.input_specs
            buffers = [s.target for s in specs if s.kind.name in ("BUFFER", "CONSTANT_TENSOR")]
            held = {name: self._stored[name] for name in self._stored.keys() & {*buffers, *written}}
            self._state = {name: v.clone() for name, v in held.items() if torch.is_tensor(v)}
        rounded = [dtype for name, dtype in HALVES.items() if name not in form["unrounded"]]
        converted = HALVES.get(form["converted"])
        run = _Run(feed, converted, rounded, {*form["kept"]}, form["following"], {*shown}, {*peaks})
        given = user_inputs(program, lambda name, fake: torch.tensor(feed[name]).to(fake.dtype))
        self._guards(*given)
        if seeded and not resume:
            torch.manual_seed(0)
        with torch.no_grad():
            made = _Evaluator(program.graph_module, run, top=True).run(*self._arguments(given))
        nodes, specs = program.graph.output_node().args[0], program.graph_signature.output_specs
        for spec, value in zip(specs, made, strict=True):
            if spec.kind.name in ("BUFFER_MUTATION", "PARAMETER_MUTATION"):
                self._state[spec.target] = value
        returned = [n for n, spec in enumerate(specs) if spec.kind.name == "USER_OUTPUT"]
        outputs = [_as_declared(made[returned[p]], nodes[returned[p]]) for p in places]
        figures = [figure for name in peaks for figure in run.figures[name]]
        return [*outputs, *(run.values[name] for name in shown), *figures]

    def _arguments(self, given: list[Any]) -> list[Any]:
        inputs, stored = map(_widened, given), {**self._stored, **self._state}
        return [
            next(inputs) if spec.kind.name == "USER_INPUT" else stored.get(spec.target)
            for spec in self._program.graph_signature.input_specs
        ]


class _Evaluator(torch.fx.Interpreter):  # type: ignore[misc]
    def __init__(self, module: Any, run: _Run, *, top: bool) -> None:
        """``top``: its nodes have names that are unique in the program, unlike a branch's."""
        super().__init__(module)
        self.extra_traceback, self._run, self._top = False, run, top

    def run_node(self, node: Any) -> Any:
        try:
            value = self._called(node) if node.op == "call_function" else super().run_node(node)
        except Exception as error:
            if self._top and not hasattr(error, "trtbot_node"):
                error.trtbot_node = node.name  # type: ignore[attr-defined]
            raise
        if isinstance(value, torch.fx.GraphModule):
            top = self._top and all("wrap_with" in str(user.target) for user in node.users)
            return lambda *args: _Evaluator(value, self._run, top=top).run(*args)
        if self._top and isinstance(value, torch.Tensor):
            self._run.note(node.name, value)
        return value

    def _called(self, node: Any) -> Any:
        run, schema = self._run, getattr(node.target, "_schema", None)
        in_place = bool(schema and schema.is_mutable)
        converts = run.converted and not self._is_kept(node)

        def operand(source: Any) -> Any:
            value = self.env[source]
            unrounded = source.op == "placeholder" or self._is_kept(source)
            is_block = node.target is operator.getitem or schema is None
            if converts and unrounded and not (in_place or is_block):
                return _rounded(value, run.converted)
            return value

        args, kwargs = torch.fx.node.map_arg((node.args, node.kwargs), operand)
        args, kwargs = torch.fx.node.map_aggregate((args, kwargs), _widened_type)
        if converts:
            fit = functools.partial(fitted, node, run.converted)
            args, kwargs = torch.fx.node.map_aggregate((args, kwargs), fit)
        value = node.target(*args, **kwargs)
        if self._top and node.name in run.following:
            value = self._followed(node.name, value, args)
        declared = getattr(node.meta.get("val"), "dtype", None)
        stored_as = run.converted if declared == torch.float32 else declared
        if stored_as not in run.rounded or self._is_kept(node):
            return value
        rounded = _rounded(value, stored_as)
        return value.copy_(rounded) if in_place and rounded is not value else rounded

    def _is_kept(self, node: Any) -> bool:
        if node.target is operator.getitem:
            node = node.args[0]
        return bool(self._top and node.name in self._run.kept) or "wrap_with" in str(node.target)

    def _followed(self, name: str, value: Any, args: Any) -> Any:
        """Returns the result with the caller's choice in place of its own."""
        run, is_pair = self._run, isinstance(value, (tuple, list))
        own = value[1] if is_pair else value
        given = torch.tensor(run.feed[f"{name}given"]).to(own.dtype)
        run.note(f"{name}own", own)
        run.note(f"{name}other", args[1] if len(args) > 1 else 0)
        if not is_pair:
            return given
        scores, axis = args[0], run.following[name]
        places = given if given.dim() == scores.dim() else given.unsqueeze(axis)
        return scores.gather(axis, places).reshape(given.shape), given


def _widened(value: Any) -> Any:
    if not isinstance(value, torch.Tensor):
        return value
    return value.detach().float() if value.dtype in HALVES.values() else value.detach()


def _widened_type(argument: Any) -> Any:
    is_half = isinstance(argument, torch.dtype) and argument in HALVES.values()
    return torch.float32 if is_half else argument


def _rounded(value: Any, dtype: Any) -> Any:
    """Rounds to a type. Where nothing is lost it returns the tensor, so a view stays one."""
    if not (isinstance(value, torch.Tensor) and value.dtype == torch.float32):
        return value
    rounded = value.to(dtype).float()
    return value if torch.equal(rounded, value) else rounded


def _as_declared(value: Any, node: Any) -> Any:
    declared = getattr(node.meta.get("val"), "dtype", None)
    return value.to(declared) if declared in HALVES.values() else value
