"""The rules for ``ai.onnx.ml``, which the converters of scikit-learn and boosted trees write."""

import numpy as np
import onnx
import pytest

from tests.support.repository import model, normal

ML = ', "ai.onnx.ml": 2'
SCORED = "int64[batch] y, float[batch, n] scores"
ROWS = np.float32([[0.5, -1, 2], [0, 0.25, np.nan], [np.nan, 3, 0.5], [-2, 0.25, 700], [1, 1, 1]])


def one_node(operator, outputs="float[batch, n] y", opset=13, **attributes):
    names = ", ".join(each.split()[-1] for each in outputs.replace(", n]", "]").split(", "))
    text = f"g (float[batch, 3] x) => ({outputs}) {{ {names} = ai.onnx.ml.{operator}(x) }}"
    net = model(text, opset, domains=ML)
    made = (onnx.helper.make_attribute(name, value) for name, value in attributes.items())
    net.graph.node[0].attribute.extend(made)
    return net


def numbers(count, seed=0):
    return normal(count, std=1, seed=seed).tolist()


@pytest.mark.skipif(onnx.__version__.startswith("1.20."), reason="its shape inference crashes here")
def test_a_pipeline_of_preprocessing_moves_to_a_newer_opset(rewriter):
    text = """g (float[batch, 3] x) => (float[batch, 2] y, float[batch, 1, 2] hot) {
        i = ai.onnx.ml.Imputer<imputed_value_floats = [2.0], replaced_value_float = 0.25>(x)
        s = ai.onnx.ml.Scaler<offset = [0.5, 1.0, 0.0], scale = [2.0, 3.0, -1.0]>(i)
        n = ai.onnx.ml.Normalizer<norm = "L2">(s) m = ai.onnx.ml.Normalizer<norm = "MAX">(s)
        b = ai.onnx.ml.Binarizer<threshold = 0.5>(i) c = ai.onnx.ml.ArrayFeatureExtractor(b, last)
        e = ai.onnx.ml.LabelEncoder<keys_floats = [1.0], values_int64s = [7], default_int64 = 4>(c)
        hot = ai.onnx.ml.OneHotEncoder<cats_int64s = [7, 4]>(e)
        v = ai.onnx.ml.FeatureVectorizer<inputdimensions = [2, 4]>(x, x) k = Add(n, m)
        j = Concat<axis = 1>(k, v)
        y = ai.onnx.ml.LinearRegressor<targets = 2, coefficients = %s, intercepts = [1.0, 2.0]>(j)
    }"""
    net = model(text % numbers(18), 9, domains=ML, last=[2])
    given = {"x": np.nan_to_num(ROWS)}
    rewriter.applies(net, "classical-ml", "newer-opset", given=lambda _: given)


def test_a_scaler_centers_doubles_before_it_rounds_them(rewriter):
    net = one_node("Scaler", offset=[1.7e9] * 3, scale=[0.01] * 3)
    net.graph.input[0].type.tensor_type.elem_type = onnx.TensorProto.DOUBLE
    rewriter.applies(net, "classical-ml", given=lambda _: {"x": np.full((2, 3), 1.7e9 + 50)})


@pytest.mark.parametrize(
    ("keys", "more", "words"),
    [
        ([9.0, 9.0], {}, "a key twice"),
        ([8.0, 9.0], {"default_tensor": onnx.numpy_helper.from_array(np.float32([4]))}, "default"),
    ],
)
def test_an_encoder_whose_table_would_be_misread_is_left(rewriter, keys, more, words):
    net = one_node("LabelEncoder", keys_floats=keys, values_floats=[1.0, 2.0], **more)
    net.opset_import[1].version = 4
    rewriter.refuses(net, words)


def test_a_linear_classifier_with_no_standard_opset(rewriter):
    weights = {"coefficients": numbers(9), "intercepts": numbers(3), "classlabels_ints": [4, 9, 2]}
    net = one_node("LinearClassifier", SCORED, post_transform="SOFTMAX", **weights)
    del net.opset_import[0]
    rewriter.applies(net, "classical-ml", "newer-opset")


@pytest.mark.parametrize(("kernel", "counts"), [("RBF", [2, 1, 2]), ("POLY", [2, 3])])
def test_support_vectors_vote_in_pairs(rewriter, kernel, counts):
    pairs = len(counts) * (len(counts) - 1) // 2
    net = one_node(
        "SVMClassifier",
        SCORED,
        kernel_type=kernel,
        kernel_params=[0.2, 0.5, 3.0],
        support_vectors=numbers(15),
        vectors_per_class=counts,
        coefficients=numbers(5 * (len(counts) - 1), 1),
        rho=[0.01] * pairs,
        classlabels_ints=[5, 3, 8][: len(counts)],
    )
    rewriter.applies(net, "classical-ml", given=lambda _: {"x": np.float32(normal(40, 3, std=1))})


def test_a_support_vector_regressor(rewriter):
    weights = {"support_vectors": numbers(6), "coefficients": numbers(2), "rho": [0.5]}
    kernel = {"kernel_type": "SIGMOID", "kernel_params": [0.2, 0.5, 3.0]}
    rewriter.applies(one_node("SVMRegressor", n_supports=2, **weights, **kernel), "classical-ml")


def trees(kind, ids, weights):
    """Two trees, with three leaves and two."""
    leaf = "LEAF"
    return {
        "nodes_treeids": [0, 0, 0, 0, 0, 1, 1, 1],
        "nodes_nodeids": [0, 1, 2, 3, 4, 0, 1, 2],
        "nodes_featureids": [0, 0, 2, 0, 0, 1, 0, 0],
        "nodes_modes": ["BRANCH_LEQ", leaf, "BRANCH_GT", leaf, leaf, "BRANCH_NEQ", leaf, leaf],
        "nodes_values": [0.5, 0.0, 500.0, 0.0, 0.0, 0.25, 0.0, 0.0],
        "nodes_truenodeids": [2, 0, 3, 0, 0, 1, 0, 0],
        "nodes_falsenodeids": [1, 0, 4, 0, 0, 2, 0, 0],
        "nodes_missing_value_tracks_true": [0, 0, 1, 0, 0, 0, 0, 0],
        f"{kind}_treeids": [0, 0, 0, 1, 1],
        f"{kind}_nodeids": [1, 3, 4, 1, 2],
        f"{kind}_ids": ids,
        f"{kind}_weights": weights,
    }


SIGNED, SHARES = [-0.5, 0.7, -0.1, -0.3, 0.4], [0.1, 0.45, 0.3, 0.15, 0.3]


@pytest.mark.parametrize(
    ("ids", "weights", "more"),
    [
        ([0, 1, 2, 0, 1], SIGNED, {"classlabels_int64s": [7, 8, 9], "post_transform": "SOFTMAX"}),
        ([0] * 5, SHARES, {}),
        ([0] * 5, SIGNED, {"post_transform": "LOGISTIC", "base_values": [0.2]}),
        ([0] * 5, SIGNED, {"post_transform": "LOGISTIC"}),
    ],
    ids=["classes", "forest", "boosted", "no-base"],
)
def test_a_classifier_of_trees_at_its_thresholds_and_at_nan(rewriter, ids, weights, more):
    attributes = {"classlabels_int64s": [3, 5]} | trees("class", ids, weights) | more
    net = one_node("TreeEnsembleClassifier", SCORED, **attributes)
    rewriter.applies(net, "tree-ensemble", given=lambda _: {"x": ROWS})


def test_a_regressor_that_averages_its_trees(rewriter):
    attributes = trees("target", [0, 0, 0, 1, 1], SIGNED) | {"base_values": [1.0, 2.0]}
    net = one_node("TreeEnsembleRegressor", n_targets=2, aggregate_function="AVERAGE", **attributes)
    rewriter.applies(net, "tree-ensemble", given=lambda _: {"x": ROWS})


def test_maps_are_left_with_the_converters_option(rewriter):
    text = """g (float[batch, 2] x) => (seq(map(int64, float)) y) {
        y = ai.onnx.ml.ZipMap<classlabels_int64s = [0, 1]>(x) }"""
    rewriter.refuses(model(text, domains=ML), '"zipmap": False')


def test_the_trees_of_opset_5_in_doubles(rewriter):
    tensors = {
        "nodes_modes": np.uint8([0, 3, 5]),
        "nodes_splits": np.array([0.5 - 1e-12, 500, 0.25]),
    }
    tensors["leaf_weights"] = np.array(SIGNED)
    net = one_node(
        "TreeEnsemble",
        n_targets=2,
        tree_roots=[0, 2],
        nodes_featureids=[0, 2, 1],
        nodes_truenodeids=[1, 1, 3],
        nodes_trueleafs=[0, 1, 1],
        nodes_falsenodeids=[0, 2, 4],
        nodes_falseleafs=[1, 1, 1],
        nodes_missing_value_tracks_true=[0, 1, 0],
        leaf_targetids=[0, 0, 0, 1, 1],
        **{name: onnx.numpy_helper.from_array(values) for name, values in tensors.items()},
    )
    net.opset_import[1].version = 5
    for value in (*net.graph.input, *net.graph.output):
        value.type.tensor_type.elem_type = onnx.TensorProto.DOUBLE
    rewriter.applies(net, "tree-ensemble", given=lambda _: {"x": np.float64(ROWS)})
