"""The preprocessing, linear models and SVMs of ``ai.onnx.ml``, in standard operators."""

import itertools
from collections.abc import Callable
from typing import Any

import numpy as np
import onnx_ir as ir

from trt_runner.rewriting.worker.rule import ML, Outputs, Rule
from trt_runner.rewriting.worker.site import Site, require

_OPSET = 13
_FLOAT, _DOUBLE, _INT64 = ir.DataType.FLOAT, ir.DataType.DOUBLE, ir.DataType.INT64
_ZERO, _ONE = np.float32(0), np.float32(1)


def _features(site: Site, index: int = 0, dtype: ir.DataType = _FLOAT) -> Any:
    site.require_opset(_OPSET)
    x = site.inputs(index + 1)[index]
    require(site.known.dtype(x) != ir.DataType.STRING, "it reads strings")
    return x if site.known.dtype(x) == dtype else site.op.Cast(x, to=dtype)


def rows(site: Site, dtype: ir.DataType = _FLOAT) -> Any:
    """Returns the input as floats, with a row for each sample. A vector is one sample."""
    return site.op.Flatten(_features(site, dtype=dtype), axis=-1)


def labelled(site: Site, scores: Any) -> Any:
    """Returns the label of each row's highest score."""
    labels = site.attribute("classlabels_ints") or site.attribute("classlabels_int64s")
    require(labels, "its labels are strings")
    return site.op.Gather(list(labels), site.op.ArgMax(scores, axis=1, keepdims=0))


def transformed(site: Site, scores: Any) -> Any:
    transform = site.attribute("post_transform", "NONE")
    require(transform in ("NONE", "LOGISTIC", "SOFTMAX"), f"its transform is {transform}")
    if transform == "SOFTMAX":
        return site.op.Softmax(scores, axis=1)
    return scores if transform == "NONE" else site.op.Sigmoid(scores)


def _scaler(site: Site) -> Outputs:
    """Doubles are centered before they are rounded, or a timestamp would lose its seconds."""
    dtype = _DOUBLE if site.known.dtype(site.inputs(1)[0]) == _DOUBLE else _FLOAT
    centered = site.op.Sub(
        _features(site, dtype=dtype), site.floats("offset").astype(dtype.numpy())
    )
    return [site.op.Mul(site.op.Cast(centered, to=_FLOAT), site.floats("scale"))]


def _normalizer(site: Site) -> Outputs:
    op, x, kind = site.op, _features(site), site.attribute("norm", "MAX")
    norm = op.op("ReduceMax" if kind == "MAX" else f"Reduce{kind}", x, axes=[-1])
    return [op.Div(x, op.Where(op.Equal(norm, _ZERO), _ONE, norm))]


def _binarizer(site: Site) -> Outputs:
    above = site.op.Greater(_features(site), np.float32(site.attribute("threshold", 0)))
    return [site.op.Cast(above, to=site.dtype(site.inputs(1)[0]))]


def _imputer(site: Site) -> Outputs:
    op = site.op
    if integers := site.attribute("imputed_value_int64s"):
        x = _features(site, dtype=_INT64)
        return [op.Where(op.Equal(x, site.attribute("replaced_value_int64", 0)), list(integers), x)]
    x, marker = _features(site), np.float32(site.attribute("replaced_value_float", 0))
    missing = op.IsNaN(x) if np.isnan(marker) else op.Equal(x, marker)
    return [op.Where(missing, site.floats("imputed_value_floats"), x)]


def _extractor(site: Site) -> Outputs:
    site.require_opset(_OPSET)
    op, (x, indices) = site.op, site.inputs(2)
    x = op.Unsqueeze(x, axes=[0]) if site.known.rank(x) == 1 else x
    return [op.Gather(x, op.Reshape(indices, [-1]), axis=-1)]


def _vectorizer(site: Site) -> Outputs:
    op, parts = site.op, []
    for index, width in enumerate(site.attribute("inputdimensions")):
        x, is_vector = _features(site, index), site.rank(site.inputs(index + 1)[index]) == 1
        padded = op.Pad(op.Flatten(x, axis=0 if is_vector else 1), [0, 0, 0, width])
        parts.append(op.Slice(padded, [0], [width], [1]))
    return [op.Concat(*parts, axis=1)]


def _hits(site: Site, keys: Any) -> Any:
    """Returns, along a new last axis, whether the input equals each key."""
    require(keys.size, "it reads strings")
    require(not np.isnan(keys).any(), "it has NaN as a key")
    require(np.unique(keys).size == keys.size, "it has a key twice")
    x = _features(site, dtype=ir.DataType.from_numpy(keys.dtype))
    return site.op.Equal(site.op.Unsqueeze(x, axes=[-1]), keys)


def _one_hot(site: Site) -> Outputs:
    return [site.op.Cast(_hits(site, np.int64(site.attribute("cats_int64s", []))), to=_FLOAT)]


def _encoder(site: Site) -> Outputs:
    op, integers = site.op, site.attribute("keys_int64s")
    require("default_tensor" not in site.node.attributes, "its default is a tensor")
    hits = _hits(site, keys := np.int64(integers) if integers else site.floats("keys_floats"))
    if values := site.attribute("values_int64s"):
        table: Any = [site.attribute("default_int64", -1), *values]
    else:
        require(values := site.attribute("values_floats"), "it gives strings")
        table = np.array([site.attribute("default_float", -0.0), *values], np.float32)
    places = op.Where(hits, np.arange(1, keys.size + 1), 0)
    return [op.Gather(table, op.ReduceMax(places, axes=[-1], keepdims=0))]


def _linear(site: Site, width: int) -> Any:
    product = site.op.MatMul(rows(site), site.floats("coefficients").reshape(width, -1).T.copy())
    return (
        site.op.Add(product, site.floats("intercepts")) if site.attribute("intercepts") else product
    )


def _linear_regressor(site: Site) -> Outputs:
    require(site.attribute("post_transform", "NONE") == "NONE", "it transforms its targets")
    return [_linear(site, site.attribute("targets", 1))]


def _linear_classifier(site: Site) -> Outputs:
    classes = len(site.attribute("intercepts", []))
    require(classes > 1, "it has one score for two classes")
    scores = _linear(site, classes)
    return [labelled(site, scores), transformed(site, scores)]


def _kernel(site: Site, count: int) -> Any:
    """Returns the kernel of each sample with each of so many support vectors."""
    op, x, kind = site.op, rows(site), site.attribute("kernel_type", "LINEAR")
    require(site.attribute("post_transform", "NONE") == "NONE", "it transforms its scores")
    require(count, "it has no support vectors")
    vectors = site.floats("support_vectors").reshape(count, -1)
    gamma, offset, degree = np.array(site.attribute("kernel_params") or [0] * 3, np.float32)
    if kind == "RBF":
        gaps = op.Sub(op.Unsqueeze(x, axes=[1]), vectors)
        return op.Exp(op.Mul(op.ReduceSumSquare(gaps, axes=[2], keepdims=0), -gamma))
    products = op.MatMul(x, vectors.T.copy())
    if kind == "LINEAR":
        return products
    shifted = op.Add(op.Mul(products, gamma), offset)
    return op.Pow(shifted, degree) if kind == "POLY" else op.Tanh(shifted)


def _svm_regressor(site: Site) -> Outputs:
    op, kernel = site.op, _kernel(site, site.attribute("n_supports", 0))
    y = op.Add(op.MatMul(kernel, site.floats("coefficients")[:, None]), site.floats("rho"))
    return [op.Where(op.Greater(y, _ZERO), _ONE, -_ONE) if site.attribute("one_class") else y]


def _svm_classifier(site: Site) -> Outputs:
    """Each pair of classes has a score, whose sign is a vote for one of the two."""
    op, counts = site.op, site.attribute("vectors_per_class", [])
    require(not site.attribute("prob_a"), "its probabilities take an iterative solver")
    kernel, owners = _kernel(site, sum(counts)), np.repeat(range(len(counts)), counts)
    pairs = list(itertools.combinations(range(len(counts)), 2))
    given = site.floats("coefficients").reshape(-1, owners.size)
    weights = [given[j - 1] * (owners == i) + given[i] * (owners == j) for i, j in pairs]
    scores = op.Add(op.MatMul(kernel, np.stack(weights, 1)), site.floats("rho"))
    firsts, seconds = np.eye(len(counts), dtype=np.float32)[np.transpose(pairs)]
    wins = op.Cast(op.Greater(scores, _ZERO), to=_FLOAT)
    votes = op.Add(op.MatMul(wins, firsts - seconds), seconds.sum(0))
    both = op.Concat(op.Neg(scores), scores, axis=1) if len(pairs) == 1 else scores
    return [labelled(site, votes), both]


_FORMS: dict[str, Callable[[Site], Outputs]] = {
    "Scaler": _scaler,
    "Normalizer": _normalizer,
    "Binarizer": _binarizer,
    "Imputer": _imputer,
    "ArrayFeatureExtractor": _extractor,
    "FeatureVectorizer": _vectorizer,
    "OneHotEncoder": _one_hot,
    "LabelEncoder": _encoder,
    "LinearRegressor": _linear_regressor,
    "LinearClassifier": _linear_classifier,
    "SVMRegressor": _svm_regressor,
    "SVMClassifier": _svm_classifier,
}
RULE = Rule(
    id="classical-ml",
    title="Write an operator of ai.onnx.ml in standard ones",
    operators=_FORMS,
    domains=[ML],
    replacement=lambda site: _FORMS[site.node.op_type](site),
)
