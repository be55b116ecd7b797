"""The model that is being rewritten. It applies the rules that the obstacles call for."""

import logging
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import onnx_ir as ir
from onnx import ModelProto

from trt_ci.results import Node
from trt_runner.models.onnx import walk
from trt_runner.models.onnx.functions import inlined
from trt_runner.models.profiles import is_anonymous
from trt_runner.rewriting.records import Applied
from trt_runner.rewriting.worker import opsets
from trt_runner.rewriting.worker.knowledge import Knowledge, name_of
from trt_runner.rewriting.worker.obstacles import FIXED_BATCH, REJECTED, Obstacle
from trt_runner.rewriting.worker.probes import ProbeSweep
from trt_runner.rewriting.worker.rule import Rule
from trt_runner.rewriting.worker.rules import FALLBACKS, RULES
from trt_runner.rewriting.worker.site import (
    SOURCE,
    OldOpsetError,
    RefusalError,
    Site,
    inner_nodes,
    subgraphs,
)

# It warns of each tensor that a sparse initializer gives, which ``save`` puts back.
logging.getLogger("onnx_ir").setLevel(logging.ERROR)


class Draft:
    def __init__(self, proto: ModelProto, folder: Path) -> None:
        """Takes over ``proto``, whose external data lies in ``folder``."""
        self._folder = folder
        self._load(proto)
        self._applied: dict[str, Applied] = {}
        self.refusals: list[str] = []
        """Why a rule that matches an obstacle was not applied, in the last round."""
        self.frees_batch = self._undeclared_batch = False
        self._wanted_opset, self._uses = 0, Counter[str]()

    def _load(self, proto: ModelProto) -> None:
        for graph in walk.all_graphs(proto.graph):
            walk.sort_nodes(graph)
        for entry in proto.opset_import:
            entry.domain = "" if entry.domain in walk.STANDARD_DOMAINS else entry.domain
        self._sparse = list(proto.graph.sparse_initializer)
        self._model = model = ir.serde.deserialize_model(proto)
        self._taken = {
            name
            for graph in walk.all_graphs(proto.graph)
            for names in (walk.given_names(graph), *([n.name, *n.output] for n in graph.node))
            for name in names
        }
        self._origins: dict[ir.Node, Node] = {}
        """For each new node, the author's node that it stands for."""
        self._gone: set[ir.Node] = set()
        """The nodes of subgraphs that were removed."""
        self._domains = {node.domain for node in model.graph.all_nodes()}

    def applied(self) -> list[Applied]:
        return list(self._applied.values())

    def save(self, file: Path) -> None:
        if not self._model.functions:
            used = {node.domain for node in self._model.graph.all_nodes()}
            for domain in self._domains - used - {""}:
                self._model.opset_imports.pop(domain, None)
        proto = ir.serde.serialize_model(self._model)
        proto.graph.sparse_initializer.extend(self._sparse)
        file.write_bytes(proto.SerializeToString())

    def remove(self, obstacles: Sequence[Obstacle], sweep: ProbeSweep) -> bool:
        """Applies the rules for these obstacles. Returns whether anything changed."""
        self.refusals = []
        if self._inlines(obstacles) or self._unties_axes(obstacles):
            return True
        known = Knowledge(self._model, sweep, self._folder)
        if self._declares_outputs(known):
            return True
        blamed: dict[str, set[ir.Node]] = defaultdict(set)
        for obstacle in obstacles:
            blamed[obstacle.kind].update(known.nodes_of(obstacle.nodes))
        if unused := [node for nodes in blamed.values() for node in nodes if known.is_unused(node)]:
            self._note("unused-node", "Remove the nodes that no output depends on", unused)
            self._prune([value for node in self._model.graph.all_nodes() for value in node.outputs])
            return True
        changed = False
        for rule in RULES:
            if not (kinds := blamed.keys() & rule.fixes):
                continue
            nodes = {node for kind in kinds for node in blamed[kind]}
            # The parser stops at the first node that it rejects, and others have the same form.
            everywhere = FIXED_BATCH in kinds or (
                REJECTED in kinds
                and not rule.only_where_blamed
                and any(self._sites(rule, known, nodes))
            )
            changed |= self._apply(rule, known, None if everywhere else nodes)
        changed = changed or (not self._wanted_opset and self._falls_back(blamed[REJECTED], known))
        return self._raises_opset() or changed or self._lowers_opset(obstacles, known)

    def _falls_back(self, rejected: set[ir.Node], known: Knowledge) -> bool:
        """Tries the rules for any operator on the first rejected node. Others may only follow."""
        nodes = list(self._model.graph.all_nodes())
        if (first := next((node for node in nodes if node in rejected), None)) is None:
            return False
        alike = {node for node in nodes if node.op_type == first.op_type}
        return any(
            self._apply(rule, known, {first} if rule.only_where_blamed else alike)
            for rule in FALLBACKS
            if any(self._sites(rule, known, {first}))
        )

    def _unties_axes(self, obstacles: Sequence[Obstacle]) -> bool:
        """Drops placeholders such as `?`, since TensorRT gives all axes of one name one size."""
        if not any("dimensions with this name" in each.message for each in obstacles):
            return False
        graph, changed = self._model.graph, False
        for value in (*graph.inputs, *(v for node in graph.all_nodes() for v in node.outputs)):
            names = [dim if isinstance(dim, int) else dim.value for dim in value.shape or ()]
            if (dims := [None if is_anonymous(name) else name for name in names]) != names:
                value.shape, changed = ir.Shape(dims), True
        if changed:
            self._note("placeholder-axes", "Remove placeholder names from the dynamic axes", [])
        return changed

    def _declares_outputs(self, known: Knowledge) -> bool:
        """Gives each output its type, which a tool that exposes inner tensors often leaves out."""
        types = {
            value: known.dtype(value) for value in self._model.graph.outputs if not value.dtype
        }
        for value, dtype in types.items():
            if dtype:
                value.dtype = dtype
                self._note("output-type", "Declare the type of each output", [])
        return any(types.values())

    def declare_batch(self, sweep: ProbeSweep) -> bool:
        """Names the outputs' batch axes, where the file declares 1. Returns whether any changed."""
        if not self._undeclared_batch:
            return False
        self._undeclared_batch = changed = False
        name = sweep.batch_name
        for output in self._model.graph.outputs:
            tensor = sweep.propagation.tensors.get(output.name or "")
            if output.shape is None or not tensor or len(tensor.shape) != len(output.shape):
                continue
            dims = [
                (name if size is sweep.batch and ":" not in str(name) else None)
                if isinstance(declared, int) and sweep.largest(size) not in (None, declared)
                else declared
                for declared, size in zip(output.shape, tensor.shape, strict=True)
            ]
            changed |= any(new is not old for new, old in zip(dims, output.shape, strict=True))
            output.shape = ir.Shape(dims)
        return changed

    def _inlines(self, obstacles: Sequence[Obstacle]) -> bool:
        """Inlines the local functions, if an obstacle lies in one."""
        functions = self._model.functions
        inside = {(name_of(n), n.op_type) for f in functions.values() for n in f.all_nodes()}
        blamed = {(node.name, node.operator) for each in obstacles for node in each.nodes}
        fixed_batch = any(obstacle.kind == FIXED_BATCH for obstacle in obstacles)
        if "local-functions" in self._applied or not (inside & blamed or (inside and fixed_batch)):
            return False
        calls = [n for n in self._model.graph.all_nodes() if n.op_identifier() in functions]
        self._note("local-functions", "Inline the local functions", calls)
        self._reload(inlined(ir.serde.serialize_model(self._model)))
        return True

    def _reload(self, proto: ModelProto) -> None:
        proto.graph.sparse_initializer.extend(self._sparse)
        self._load(proto)

    def _raises_opset(self) -> bool:
        """Moves to the opset that a rule has asked for, if one has."""
        opset, self._wanted_opset = self._wanted_opset, 0
        if not opset:
            return False
        try:
            self._reload(opsets.raised(ir.serde.serialize_model(self._model), opset))
        except RefusalError as reason:
            self.refusals.append(f"The model cannot move to opset {opset}: {reason}.")
            return False
        self._applied.pop("newer-opset", None)
        self._note("newer-opset", f"Move the model to opset {opset}", [])
        return True

    def _lowers_opset(self, obstacles: Sequence[Obstacle], known: Knowledge) -> bool:
        """The last resort, since it changes nodes that are no obstacle."""
        wanted = [each for each in obstacles if each.kind in opsets.NEEDED]
        opset = min((opsets.NEEDED[each.kind] for each in wanted), default=known.opset)
        if opset >= known.opset:
            return False
        newer = opsets.missing_operators(self._model, opset)
        # The next round comes here again, with those operators written out.
        rules = [rule for rule in RULES if newer.intersection(rule.fixes)]
        if [rule for rule in rules if self._apply(rule, known, None)]:
            return True
        try:
            changed = opsets.lower(self._model, opset, known)
        except RefusalError as reason:
            self.refusals.append(f"The model cannot move to opset {opset}: {reason}.")
            return False
        for _, inputs in changed:
            self._prune(inputs)
        self._note("older-opset", f"Move the model to opset {opset}", [n for n, _ in changed])
        return True

    def _apply(self, rule: Rule, known: Knowledge, blamed: set[ir.Node] | None) -> bool:
        """Replaces each match that has a blamed node or, with None, all of them."""
        changed = False
        for site in self._sites(rule, known, blamed):
            try:
                self._replace(rule, site)
            except RefusalError as reason:
                if isinstance(reason, OldOpsetError):
                    self._wanted_opset = max(self._wanted_opset, reason.opset)
                node = self._origin(site.node)
                self.refusals.append(
                    f"The rule {rule.id} does not apply at {node.name} ({node.operator}): {reason}."
                )
            else:
                changed = True
        return changed

    def _sites(self, rule: Rule, known: Knowledge, blamed: set[ir.Node] | None) -> Iterator[Site]:
        """Yields each match as it is when its turn comes, after those before it were replaced."""
        for node in list(self._model.graph.all_nodes()):
            if not (node.op_type in rule.operators if rule.operators else node in (blamed or ())):
                continue
            if node.graph is None or node in self._gone or node.domain not in rule.domains:
                continue
            site = Site(node, known)
            if rule.matcher:
                match = rule.matcher.match(
                    self._model, node.graph, node, check_nodes_are_removable=False
                )
                if not match:
                    continue
                site = Site(node, known, match.bindings, list(match.nodes))
            try:
                if rule.condition(site) and (blamed is None or site.covers(blamed)):
                    yield site
            except RefusalError:
                continue

    def _replace(self, rule: Rule, site: Site) -> None:
        node, graph, values = site.node, site.node.graph, rule.replacement(site)
        assert graph is not None
        pairs: list[tuple[ir.Value, ir.Value]] = []
        for index, old in enumerate(node.outputs):
            if not site.is_read(index):
                continue
            if (new := values[index] if index < len(values) else None) is None:
                raise RefusalError(f"its output {old.name} is read")
            # A value keeps its name, so it cannot stand in for another one as well.
            is_free = any(new in each.outputs for each in site.op.nodes)
            is_free &= all(new is not taken for _, taken in pairs)
            pairs.append((old, new if is_free else site.op.Identity(new)))
        new_nodes = list(site.op.nodes)
        self._note(rule.id, rule.title, [node], rule.caveat)
        self._name(new_nodes, node)
        if pairs and node.name and (heir := pairs[0][1].producer()):
            heir.name = node.name
        for old, new in pairs:
            site.known.inherit(new, old)
        read = [value for each in (node, *new_nodes) for value in (*each.inputs, *each.outputs)]
        kept = {inner for each in new_nodes for inner in inner_nodes(each)}
        read += self._detach([inner for inner in inner_nodes(node) if inner not in kept])
        olds, news = [old for old, _ in pairs], [new for _, new in pairs]
        ir.convenience.replace_nodes_and_values(graph, node, [node], new_nodes, olds, news)
        self._prune(read)
        if rule.reshapes:
            site.known.reshaped += news
            _forget_shapes(news)
        if FIXED_BATCH in rule.fixes:
            self.frees_batch = self._undeclared_batch = True

    def _name(self, new_nodes: Iterable[ir.Node], replaced: ir.Node) -> None:
        """Gives new nodes and their tensors names, and the metadata of those they stand for."""
        for node in new_nodes:
            source = node.meta.get(SOURCE, replaced)
            node.name = stem = self._unique(f"{name_of(source)}/{node.op_type}")
            node.doc_string = source.doc_string
            node.metadata_props.update(source.metadata_props)
            self._origins[node] = self._origin(source)
            new_graphs = [graph for graph in subgraphs(node).values() if SOURCE in graph.meta]
            for value in (*node.outputs, *(v for graph in new_graphs for v in graph.inputs)):
                value.name = self._unique(f"{stem}_output")
            for graph in new_graphs:
                self._name(graph, source)

    def _detach(self, nodes: Sequence[ir.Node]) -> list[ir.Value | None]:
        """Takes the nodes' inputs from them, and returns those."""
        read = [value for node in nodes for value in node.inputs]
        for node in nodes:
            node.resize_inputs(0)
        self._gone.update(nodes)
        return read

    def _prune(self, values: Sequence[ir.Value | None]) -> None:
        """Removes what only the replaced node needed. Other unread nodes are the author's."""
        waiting = list(values)
        while waiting:
            value = waiting.pop()
            if value is None or value.uses() or value.is_graph_output():
                continue
            node, graph = value.producer(), value.graph
            if node and node.graph is not None:
                if not any(each.uses() or each.is_graph_output() for each in node.outputs):
                    waiting += self._detach([node, *inner_nodes(node)])
                    node.graph.remove(node, safe=True)
            elif graph is not None and value.is_initializer() and value.name:
                if value.is_graph_input():
                    graph.inputs.remove(value)
                del graph.initializers[value.name]

    def _origin(self, node: ir.Node) -> Node:
        return self._origins.get(node) or Node(name=name_of(node), operator=node.op_type)

    def _note(self, id: str, title: str, nodes: Sequence[ir.Node], caveat: str = "") -> None:
        earlier = self._applied[id].nodes if id in self._applied else []
        every = {(n.name, n.operator): n for n in (*earlier, *map(self._origin, nodes))}
        self._applied[id] = Applied(id=id, title=title, nodes=list(every.values()), caveat=caveat)

    def _unique(self, stem: str) -> str:
        name = stem
        while name in self._taken:
            self._uses[stem] += 1
            name = f"{stem}_{self._uses[stem]}"
        self._taken.add(name)
        return name


def _forget_shapes(values: Sequence[ir.Value]) -> None:
    """Drops the declared shapes of these tensors and all later ones, but for the outputs."""
    waiting, seen = list(values), set(values)
    while waiting:
        value = waiting.pop()
        if not value.is_graph_output():
            value.shape = None
        later = {output for node in value.consumers() for output in node.outputs} - seen
        seen |= later
        waiting += later
