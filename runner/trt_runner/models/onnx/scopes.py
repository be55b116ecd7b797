"""Gives each tensor a name that no other scope uses, so that one table can describe a whole model.

ONNX lets subgraphs reuse each other's names, and lets their inputs and initializers shadow outer
ones. The main graph keeps its names, and so does the first subgraph to use any other.
"""

import itertools
import re
from collections import ChainMap

from onnx import GraphProto

from trt_runner.models.onnx import walk

_SUFFIX = re.compile(r"_trtbot_scope_\d+_")


def make_names_unique(main: GraphProto) -> None:
    """Renames the tensors of a sorted graph. An invalid reuse is left for the checker to find."""
    taken, scopes = set[str](), itertools.count()

    def rename(graph: GraphProto, outer: ChainMap[str, str]) -> None:
        suffix = f"_trtbot_scope_{next(scopes)}_"
        given = walk.given_names(graph)
        made = {name for node in graph.node for name in node.output if name}
        # A node may take the name of an outer tensor only if that one is made later.
        own = given | {name for name in made if name not in outer}
        unique = {name: name + suffix if name in taken else name for name in own}
        taken.update(own)
        visible = outer.new_child({name: unique[name] for name in given})
        names = ChainMap(unique, outer)
        for node in graph.node:
            for inner in walk.subgraphs(node):
                rename(inner, visible)
            node.input[:] = [names.get(name, name) for name in node.input]
            visible.update({name: names[name] for name in node.output if name})
            node.output[:] = [names.get(name, name) for name in node.output]
        sparse = (tensor.values for tensor in graph.sparse_initializer)
        for value in itertools.chain(graph.input, graph.output, graph.value_info):
            value.name = names.get(value.name, value.name)
        for tensor in itertools.chain(graph.initializer, sparse):
            tensor.name = unique[tensor.name]

    if len(list(walk.all_graphs(main))) > 1:
        rename(main, ChainMap())


def with_original_names(text: str) -> str:
    return _SUFFIX.sub("", text)
