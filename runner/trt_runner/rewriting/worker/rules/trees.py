"""The tree ensembles of scikit-learn, XGBoost and LightGBM, walked with Gather."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx_ir as ir
from numpy.typing import NDArray

from trt_runner.rewriting.worker.rule import ML, Outputs, Rule
from trt_runner.rewriting.worker.rules.classical import labelled, rows, transformed
from trt_runner.rewriting.worker.site import RefusalError, Site, require

_HOLDS = {
    "BRANCH_LEQ": (1, 1, 0, 0),
    "BRANCH_LT": (1, 0, 0, 0),
    "BRANCH_GTE": (0, 1, 1, 0),
    "BRANCH_GT": (0, 0, 1, 0),
    "BRANCH_EQ": (0, 1, 0, 0),
    "BRANCH_NEQ": (1, 0, 1, 1),
    "LEAF": (0, 0, 0, 0),
}
"""Whether a node's test holds for a feature that is below, at or above its value, or is NaN."""
_DEEPEST = 128
_AGGREGATES = {"SUM": "ReduceSum", "AVERAGE": "ReduceMean"}


@dataclass(frozen=True)
class _Forest:
    """All nodes of all trees. Each array but ``roots`` has an element for each node."""

    modes: Any
    features: Any
    limits: Any
    takes_nan: Any
    yes: Any
    no: Any
    roots: Any


def _type(site: Site) -> ir.DataType:
    """Returns the type that the trees compare and add in."""
    is_double = site.known.dtype(site.inputs(1)[0]) == ir.DataType.DOUBLE
    return ir.DataType.DOUBLE if is_double else ir.DataType.FLOAT


def _numbers(site: Site, name: str) -> Any:
    """Returns an attribute's numbers, which may be a list or a tensor, or else a single 0."""
    given = site.attribute(f"{name}_as_tensor", site.attribute(name))
    values = site.known.values(given) if isinstance(given, ir.TensorProtocol) else given or [0]
    return np.array(values, _type(site).numpy())


def _places(site: Site, trees: str, nodes: str) -> NDArray[np.int32]:
    """Returns where the nodes that two attributes list stand among all nodes, or else -1."""
    own = zip(site.attribute("nodes_treeids"), site.attribute("nodes_nodeids"), strict=True)
    index = {key: place for place, key in enumerate(own)}
    keys = zip(site.attribute(trees), site.attribute(nodes), strict=True)
    return np.array([index.get(key, -1) for key in keys], np.int32)


def _by_ids(site: Site) -> _Forest:
    return _Forest(
        site.attribute("nodes_modes"),
        site.attribute("nodes_featureids"),
        _numbers(site, "nodes_values"),
        site.attribute("nodes_missing_value_tracks_true") or False,
        _places(site, "nodes_treeids", "nodes_truenodeids"),
        _places(site, "nodes_treeids", "nodes_falsenodeids"),
        np.unique(site.attribute("nodes_treeids"), return_index=True)[1],
    )


def _leaves(site: Site, forest: _Forest) -> Any:
    """Returns the place of the leaf that each sample reaches in each tree, as [trees, samples]."""
    op, roots, is_leaf = site.op, forest.roots, np.array(forest.modes) == "LEAF"
    holds = np.array([_HOLDS[mode] for mode in forest.modes], bool)
    holds[:, 3] |= np.array(forest.takes_nan, bool)
    following = np.where(holds, forest.yes[:, None], forest.no[:, None]).astype(np.int32)
    following[is_leaf] = np.flatnonzero(is_leaf)[:, None]
    require(following.min() >= 0, "a branch leads to no node")
    features = op.value(np.int32(forest.features) * ~is_leaf)
    limits, successors = op.value(forest.limits), op.value(following.ravel())
    four, below, equal, above, missing = (op.value(np.int32(n)) for n in (4, 0, 1, 2, 3))
    columns = op.Transpose(rows(site, _type(site)))
    at = op.Expand(np.int32(roots)[:, None], op.Concat([1], op.size(columns, 1), axis=0))
    level = roots
    for _ in range(_DEEPEST):
        if is_leaf[level].all():
            return at
        x, limit = op.GatherElements(columns, op.Gather(features, at)), op.Gather(limits, at)
        outcome = op.Where(
            op.Equal(x, limit), equal, op.Where(op.Greater(x, limit), above, missing)
        )
        outcome = op.Where(op.Less(x, limit), below, outcome)
        at, level = (
            op.Gather(successors, op.Add(op.Mul(at, four), outcome)),
            np.unique(following[level]),
        )
    raise RefusalError(f"a tree has more than {_DEEPEST} levels")


def _votes(site: Site, kind: str, width: int, weights: Any) -> NDArray[Any]:
    """Returns each node's weight for each class or target."""
    table = np.zeros((len(site.attribute("nodes_nodeids")), width), _type(site).numpy())
    places = _places(site, f"{kind}_treeids", f"{kind}_nodeids")
    np.add.at(table, (places, np.array(site.attribute(f"{kind}_ids"))), weights)
    return table


def _total(site: Site, leaves: Any, table: Any, reduction: str = "ReduceSum") -> Any:
    return site.op.op(reduction, site.op.Gather(table, leaves), axes=[0], keepdims=0)


def _scores(site: Site, total: Any, base: Any) -> Any:
    return site.op.Cast(site.op.Add(total, base), to=ir.DataType.FLOAT)


def _regressor(site: Site, leaves: Any, base: Any) -> Outputs:
    aggregate = site.attribute("aggregate_function", "SUM")
    require(aggregate in _AGGREGATES, f"it takes the {aggregate} of its trees")
    require(site.attribute("post_transform", "NONE") == "NONE", "it transforms its targets")
    table = _votes(site, "target", site.attribute("n_targets"), _numbers(site, "target_weights"))
    return [_scores(site, _total(site, leaves, table, _AGGREGATES[aggregate]), base)]


def _classifier(site: Site, leaves: Any, base: Any) -> Outputs:
    op, weights = site.op, _numbers(site, "class_weights")
    classes = len(site.attribute("classlabels_int64s", []))
    require(classes, "its labels are strings")
    if classes > 2:
        scores = ranked = _scores(
            site, _total(site, leaves, _votes(site, "class", classes, weights)), base
        )
        if weights.min() < 0 and base.size == 1:
            # A class with no vote cannot win, though its 0 may be the highest score.
            voters = _total(site, leaves, _votes(site, "class", classes, 1))
            ranked = op.Where(op.Greater(voters, 0 * base), scores, np.float32(-np.inf))
        return [labelled(site, ranked), transformed(site, scores)]
    # ONNX leaves two classes open, so this follows ONNX Runtime in what converters write.
    require(set(site.attribute("class_ids")) == {0} and base.size == 1, "it scores both classes")
    score = _scores(site, _total(site, leaves, _votes(site, "class", 1, weights)), base)
    is_share = weights.min() >= 0
    other = op.Sub(np.float32(is_share), score)
    scores = op.Concat(other, score, axis=1)
    return [labelled(site, scores), scores if is_share else transformed(site, scores)]


def _by_places(site: Site) -> Outputs:
    """TreeEnsemble lists its leaves apart from its branches. Here they follow those."""
    modes, weights = _numbers(site, "nodes_modes").astype(int), _numbers(site, "leaf_weights")
    require(modes.max() < len(_HOLDS) - 1, "it tests for membership of a set")
    require(site.attribute("aggregate_function", 1) == 1, "it does not sum its trees")
    require(not site.attribute("post_transform"), "it transforms its targets")

    def padded(values: Any) -> Any:
        return np.pad(np.array(values), (0, weights.size))

    def targets(side: str) -> Any:
        is_leaf = np.array(site.attribute(f"nodes_{side}leafs"))
        return padded(site.attribute(f"nodes_{side}nodeids") + is_leaf * modes.size)

    forest = _Forest(
        [*np.array(list(_HOLDS))[modes], *["LEAF"] * weights.size],
        padded(site.attribute("nodes_featureids")),
        padded(_numbers(site, "nodes_splits")),
        padded(site.attribute("nodes_missing_value_tracks_true") or [0] * modes.size),
        targets("true"),
        targets("false"),
        np.array(site.attribute("tree_roots")),
    )
    table = np.zeros((modes.size + weights.size, site.attribute("n_targets")), weights.dtype)
    table[modes.size + np.arange(weights.size), np.array(site.attribute("leaf_targetids"))] = (
        weights
    )
    total = _total(site, _leaves(site, forest), table)
    return [site.op.Cast(total, to=site.dtype(site.inputs(1)[0]))]


def replacement(site: Site) -> Outputs:
    if site.node.op_type == "TreeEnsemble":
        return _by_places(site)
    form = _regressor if site.node.op_type.endswith("Regressor") else _classifier
    return form(site, _leaves(site, _by_ids(site)), _numbers(site, "base_values"))


RULE = Rule(
    id="tree-ensemble",
    title="Walk a tree ensemble with Gather",
    operators=["TreeEnsemble", "TreeEnsembleClassifier", "TreeEnsembleRegressor"],
    domains=[ML],
    replacement=replacement,
)
