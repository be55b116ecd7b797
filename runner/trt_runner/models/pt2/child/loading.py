"""Loads a program without the code that it was exported from, and arranges its inputs."""

from __future__ import annotations

import contextlib
import importlib
import json
import runpy
import sys
import zipfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from torch.utils import _pytree as pytree


def load(file: str, namespaces: str, reference: str) -> Any:
    _register_operators(namespaces.split(), reference)
    with zipfile.ZipFile(file) as archive:
        calls = json.loads(archive.read("program/models/model.json"))["graph_module"]
    for signature in filter(None, (call["signature"] for call in calls["module_call_graph"])):
        for key in ("in_spec", "out_spec"):
            _register_containers(json.loads(signature[key])[1])
    # By the file's name, PyTorch would log the real error and raise one about an older format.
    from torch.export.pt2_archive._package import load_pt2

    program = load_pt2(file).exported_programs["model"]
    _drop_derived_ranges(program)
    # PyTorch checks a program's guards only if it has example inputs.
    program.example_inputs = as_call(program, user_inputs(program, _example))
    return program


def user_inputs(program: Any, tensor: Callable[[str, Any], Any]) -> list[Any]:
    """Returns the inputs, each from ``tensor`` with its name and fake. Numbers stay as exported."""
    fakes = {node.name: node.meta.get("val") for node in program.graph.find_nodes(op="placeholder")}
    values = []
    for spec in program.graph_signature.input_specs:
        if spec.kind.name == "USER_INPUT":
            fake = fakes.get(spec.arg.name)
            if isinstance(fake, torch.Tensor):
                values.append(tensor(spec.arg.name, fake))
            else:
                values.append(getattr(spec.arg, "value", example_size(fake)))
    return values


def as_call(program: Any, inputs: list[Any]) -> Any:
    """Returns the positional and the keyword arguments of ``forward``."""
    return pytree.tree_unflatten(inputs, program.call_spec.in_spec)


def example_size(size: Any) -> Any:
    """Returns a size at the example. Unlike ``int``, this does not fix a symbol at its value."""
    return size.node.hint if hasattr(size, "node") else size


def _example(_: str, fake: Any) -> Any:
    return torch.ones([example_size(size) for size in fake.shape], dtype=fake.dtype)


def _drop_derived_ranges(program: Any) -> None:
    """Removes axes such as ``2 * n`` from the loaded symbols, since lowering fails on them."""
    for node in program.graph.find_nodes(op="placeholder"):
        mode = getattr(node.meta.get("val"), "fake_mode", None)
        ranges = mode.shape_env.var_to_range if mode and mode.shape_env else {}
        for size in [size for size in ranges if not size.is_Symbol]:
            del ranges[size]


def _register_operators(namespaces: list[str], reference: str) -> None:
    """Imports the libraries, such as torchvision, that register these operators."""
    if not namespaces:
        return
    folders = [Path(reference).parent.resolve(), Path.cwd(), Path.cwd() / "src"]
    sys.path[:0] = [str(folder) for folder in folders if str(folder) not in sys.path]
    for namespace in namespaces:
        with contextlib.suppress(ImportError):
            importlib.import_module(_MODULES.get(namespace, namespace))
    if reference and not all(list(getattr(torch.ops, name)) for name in namespaces):
        runpy.run_path(reference)


_MODULES = {
    "quantized_decomposed": "torch.ao.quantization.fx._decomposed",
    "tensorrt": "modelopt.torch.quantization",
}


def _register_containers(tree: dict[str, Any]) -> None:
    """Registers a plain class for each that only holds tensors, such as a ModelOutput."""
    for child in tree["children_spec"]:
        _register_containers(child)
    if tree["type"] is None or tree["type"] in pytree.SERIALIZED_TYPE_TO_PYTHON_TYPE:
        return
    container: Any = type("Container", (), {})

    def unflatten(values: Any, context: Any) -> Any:
        made = container()
        made.values, made.context = list(values), context
        return made

    pytree.register_pytree_node(
        container,
        lambda made: (made.values, made.context),
        unflatten,
        serialized_type_name=tree["type"],
        to_dumpable_context=lambda context: context,
        from_dumpable_context=lambda context: context,
        flatten_with_keys_fn=lambda made: (
            [(pytree.SequenceKey(n), value) for n, value in enumerate(made.values)],
            made.context,
        ),
    )
