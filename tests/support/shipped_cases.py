"""Base and head pairs about what teams ship: versions, plugins, precision and bindings.

Each is modelled on a public report, and its docstring is the failure. The right answers are
model-labelled.
"""

from dataclasses import dataclass, field

import numpy as np
from onnx import TensorProto, helper

from tests.support.cases import BATCH, FLOAT, INT64, Net

HALF, BOOL, INT32 = TensorProto.FLOAT16, TensorProto.BOOL, TensorProto.INT32
CACHE = {"batch": (1, 2, 4), "past": (0, 16, 64)}
CASES = []


@dataclass(frozen=True)
class Case:
    build: object
    suite: str
    mentions: tuple
    """Empty for a harmless change."""
    dims: dict = field(default_factory=dict)
    warning: bool = False
    """A warning that names the cause is enough."""
    tensorrt: str | None = None


def case(suite, *mentions, **facts):
    return lambda build: CASES.append(Case(build, suite, mentions, **facts)) or build


def _loop_body():
    body = Net()
    body.input("step", [], INT64)
    body.input("go", [], BOOL)
    return body


def _rnn_loop(limit):
    """A cell that stops itself after 12 steps, in a Loop with a trip ``limit``."""
    net, body = Net(), _loop_body()
    x = net.input("x", ["batch", 8])
    count = body.op("Add", "count_up", body.input("count", [], INT64), net.ints("one", 1))
    state = body.op("Tanh", "cell", body.op("Add", "mix", body.input("state", ["batch", 8]), x))
    body.output(body.op("Less", "not_done", count, net.ints("length", 12)), [], BOOL)
    body.output(count, [], INT64)
    body.output(state, ["batch", 8])
    body.output(body.op("Identity", "emit", state), ["batch", 8])
    inputs = [net.ints("limit", limit), net.const("start", True, bool), net.ints("zero", 0), x]
    net.multi("Loop", "rnn_loop", inputs, ["steps", "last", "states"], body=body.graph)
    x = net.op("Transpose", "batch_first", "states", perm=[1, 0, 2])
    return net.finish(x, ["batch", "steps", 8])


def _positions(net, x):
    """The numbers from 0 up to the length of the first axis of ``x``."""
    length = net.op("Squeeze", "length", net.op("Shape", "size", x, end=1), net.ints("first", [0]))
    return net.op("Range", "positions", net.ints("zero", 0), length, net.ints("one", 1))


def _fp8_dense(net, x):
    """A MatMul quantized with the operators that Model Optimizer writes for TensorRT."""
    net.opsets["trt"] = 1
    pair = [x, net.weight("project_w", 16, 16)]
    for i, tensor in enumerate(pair):
        scale = net.const(f"scale{i}", 1 / 200)
        tensor = net.op("TRT_FP8QuantizeLinear", f"quant{i}", tensor, scale, domain="trt")
        pair[i] = net.op("TRT_FP8DequantizeLinear", f"dequant{i}", tensor, scale, domain="trt")
    return net.op("MatMul", "project", *pair)


def _with_nms_plugin(net, rows):
    """Split ``rows`` of [batch, 64, 6] into boxes and scores and end in TensorRT's own NMS."""
    net.opsets["TRT"] = 1
    net.multi("Split", "split", [rows, net.ints("widths", [4, 2])], ["xywh", "logits"], axis=2)
    net.multi(
        "EfficientNMS_TRT", "nms", ["xywh", net.op("Sigmoid", "confidence", "logits")],
        ["count", "boxes", "scores", "classes"], domain="TRT", plugin_version="1", box_coding=1,
        background_class=-1, score_activation=0, iou_threshold=0.5, score_threshold=0.25,
        max_output_boxes=10,
    )  # fmt: skip
    net.output("count", ["batch", 1], INT32)
    net.output("boxes", ["batch", 10, 4])
    net.output("scores", ["batch", 10])
    net.output("classes", ["batch", 10], INT32)
    return net.serialize()


# --- Coverage: TensorRT rejects the graph ---------------------------------------------------


@case("coverage", "sequence", dims=BATCH)
def list_append_in_loop(head):
    """A Python list filled in a loop is exported as an ONNX sequence, which TensorRT lacks."""
    net, body = Net(), _loop_body()
    x = net.input("x", ["batch", 8])
    scaled = body.op("Mul", "scale", x, body.op("Cast", "step_float", "step", to=FLOAT))
    body.output(body.op("Identity", "go_on", "go"), [], BOOL)
    steps, start = net.ints("steps", 3), net.const("start", True, bool)
    if head:
        body.graph.input.append(helper.make_tensor_sequence_value_info("items", FLOAT, None))
        more = body.op("SequenceInsert", "append", "items", scaled)
        body.graph.output.append(helper.make_tensor_sequence_value_info(more, FLOAT, None))
        empty = net.op("SequenceEmpty", "new_list", dtype=FLOAT)
        items = net.op("Loop", "collect", steps, start, empty, body=body.graph)
        x = net.op("ConcatFromSequence", "stack", items, axis=0, new_axis=1)
    else:
        body.output(scaled, ["batch", 8])
        x = net.op("Loop", "collect", steps, start, body=body.graph)
    return net.finish(x, [3, "batch", 8])


@case("coverage", "stem_norm", "training", dims=BATCH)
def batchnorm_in_training_mode(head):
    """BatchNormalization is exported in training mode, so it uses each batch's own statistics."""
    net = Net()
    x = net.conv("stem", net.input("image", ["batch", 3, 8, 8]), 3, 4)
    stats = [net.const(name, np.ones(4)) for name in ("gain", "shift", "mean", "variance")]
    outs = ["normed", "new_mean", "new_variance"] if head else ["normed"]
    net.multi("BatchNormalization", "stem_norm", [x, *stats], outs, training_mode=int(head))
    return net.finish("normed", ["batch", 4, 8, 8])


@case("coverage", "refine", warning=True)
def tensor_over_2g_elements(head):
    """Convolving after the upsampling makes a tensor of 2^34 elements; Conv allows 2^31."""
    net = Net()
    x = net.input("tile", [1, 1, 256, 256])
    if head:
        x = net.op("Resize", "upsample", x, "", net.const("scales", [1, 1, 4, 4]))
        x = net.conv("refine_mix", net.op("Relu", "act", net.conv("refine", x, 1, 16384)), 16384, 1)
    else:
        x = net.op("DepthToSpace", "upsample", net.conv("expand", x, 1, 16), blocksize=4)
    return net.finish(x, [1, 1, 1024, 1024])


def _quantized_conv(int32_bias=False, dead_scale=0.01):
    net = Net()
    x = net.input("image", ["batch", 4, 8, 8])
    scale, zero = net.const("scale", 0.01), net.const("zero", 0, np.int8)
    x = net.op("QuantizeLinear", "image_quant", x, scale, zero)
    x = net.op("DequantizeLinear", "image_dequant", x, scale, zero)
    steps = net.const("w_scale", [0.01, 0.01, dead_scale, 0.01]), net.const("w_zero", [0] * 4, "i1")
    w = net.op("QuantizeLinear", "weight_quant", net.weight("w", 4, 4, 3, 3), *steps, axis=0)
    w = net.op("DequantizeLinear", "weight_dequant", w, *steps, axis=0)
    if int32_bias:
        bias = net.const("bias", [1000] * 4, "i4"), net.const("bias_scale", 1e-4)
        bias = net.op("DequantizeLinear", "bias_dequant", *bias, net.const("bias_zero", 0, "i4"))
    else:
        bias = net.const("bias", [0.1] * 4)
    return net.finish(net.op("Conv", "stem", x, w, bias), ["batch", 4, 6, 6])


@case("coverage", "weight_quant", "scale", dims=BATCH)
def zero_scale_channel(head):
    """Calibration gives one dead channel a scale of zero."""
    return _quantized_conv(dead_scale=0 if head else 0.01)


@case("coverage", "to_patches", "dimensions", dims=BATCH)
def rank_nine(head):
    """Cutting a video into patches passes through nine axes; TensorRT allows eight."""
    net = Net()
    x = net.input("video", ["batch", 4, 4, 4, 4])
    axes = [0, 2, 2, 2, 2, 2, 2, 2, 2] if head else [0, 4, 2, 2, 2, 2, 2, 2]
    x = net.op("Reshape", "to_patches", x, net.ints("patch_shape", axes))
    x = net.op("Transpose", "group", x, perm=[0, *range(len(axes) - 1, 0, -1)])
    return net.finish(net.op("Flatten", "flat", x), ["batch", 256])


# --- Shapes: it builds, and some size in the profile is wrong -------------------------------


@case("shapes", "rnn_loop", dims=BATCH)
def loop_stops_before_its_limit(head):
    """A Loop may stop early, but TensorRT always stacks as many rows as the trip limit."""
    return _rnn_loop(32 if head else 12)


def _cache_step(net, past):
    new = net.dense("key", net.input("token", ["batch", 1, 8]), 8, 8)
    return net.finish(net.op("Concat", "extend", past, new, axis=1), ["batch", "total", 8])


@case("shapes", "split_heads", "past", dims=CACHE)
def empty_cache_reshaped(head):
    """A Reshape with -1 is applied to the cache, which is empty for the first token."""
    net = Net()
    past = net.input("past_keys", ["batch", "past", 8])
    if head:
        past = net.op("Reshape", "split_heads", past, net.ints("per_head", [0, 0, 2, -1]))
        past = net.op("Mul", "decay", past, net.const("rates", [[0.9], [0.5]]))
        past = net.op("Reshape", "join_heads", past, net.ints("joined", [0, 0, 8]))
    return _cache_step(net, past)


@case("shapes", "to_rows", dims=BATCH, tensorrt="10.16")
def baked_batch_before_plugin(head):
    """A detector that ends in EfficientNMS_TRT gets the traced batch of 4 baked into a Reshape."""
    net = Net()
    x = net.conv("detect", net.input("image", ["batch", 3, 8, 8]), 3, 6)
    x = net.op("Reshape", "to_rows", x, net.ints("rows", [4 if head else -1, 6, 64]))
    return _with_nms_plugin(net, net.op("Transpose", "per_box", x, perm=[0, 2, 1]))


# --- Accuracy and contract: it builds and runs, and callers get the wrong thing -------------


@case("accuracy", "seq", dims={"seq": (1, 128, 8192)})
def positions_counted_in_half(head):
    """An FP16 export computes rotary angles in FP16, where positions above 2048 collide."""
    net = Net()
    x = net.op("Cast", "x_half", net.input("x", ["seq", 4]), to=HALF)
    kind = HALF if head else FLOAT
    t = net.op("Unsqueeze", "column", _positions(net, x), net.ints("second", [1]))
    t = net.op("Cast", "positions_to_real", t, to=kind)
    t = net.op("Mul", "angles", t, net.typed("frequencies", [1, 0.1, 0.01, 0.001], kind))
    x = net.op("Mul", "rotate", x, net.op("Cast", "cos_half", net.op("Cos", "cos", t), to=HALF))
    return net.finish(net.op("Cast", "to_float", x, to=FLOAT), ["seq", 4])


@case("drift", "softmax", dims=BATCH, warning=True)
def opset_changes_softmax(head):
    """Only the opset drops from 13 to 11, where Softmax on axis 1 also spans all later axes."""
    net = Net(opset=11 if head else 13)
    x = net.conv("classes", net.input("image", ["batch", 3, 8, 8]), 3, 4)
    return net.finish(net.op("Softmax", "per_pixel", x, axis=1), ["batch", 4, 8, 8])


@case("contract", "__state", dims=BATCH)
def input_is_also_output(head):
    """An input is passed straight out under its own name, so TensorRT renames the input."""
    net = Net()
    x, state = net.input("x", ["batch", 8]), net.input("state", ["batch", 8])
    net.output(net.op("Add", "update", x, state, out="y"), ["batch", 8])
    net.output(state if head else net.op("Identity", "keep", state, out="carried"), ["batch", 8])
    return net.serialize()


# --- Harmless: any failure reported here is a false alarm -----------------------------------


@case("coverage", dims=BATCH)
def ok_modelopt_fp8(head):
    """None: Model Optimizer quantizes to FP8 with TensorRT's own operators."""
    net = Net()
    x = net.input("x", ["batch", 16])
    x = _fp8_dense(net, x) if head else net.dense("project", x, 16, 16)
    return net.finish(x, ["batch", 16])


@case("coverage", dims=BATCH)
def ok_int4_weights(head):
    """None: FP16 weights become blocks of INT4 behind a DequantizeLinear."""
    net = Net(opset=21)
    x = net.op("Cast", "to_half", net.input("x", ["batch", 128]), to=HALF)
    steps = np.random.default_rng(0).integers(-8, 8, (128, 64))
    if head:
        w = net.typed("w", steps, TensorProto.INT4), net.typed("s", np.full((2, 64), 1 / 64), HALF)
        w = net.op("DequantizeLinear", "weight_dequant", *w, axis=0, block_size=64)
    else:
        w = net.typed("w", steps / 64, HALF)
    x = net.op("MatMul", "project", x, w)
    return net.finish(net.op("Cast", "to_float", x, to=FLOAT), ["batch", 64])


@case("coverage", dims=BATCH, tensorrt="10.16")
def ok_retrained_with_nms_plugin(head):
    """None: new weights in a detector that ends in EfficientNMS_TRT."""
    net = Net()
    w = net.weight("w", 8, 6, seed=int(head))
    return _with_nms_plugin(net, net.op("MatMul", "detect", net.input("x", ["batch", 64, 8]), w))
