"""A Triton config.pbtxt against its model, its profiles and its ensembles."""

import functools
import tempfile
from contextlib import closing
from pathlib import Path
from typing import NamedTuple
from unittest import mock

import onnx.parser
import pytest

from tests.support.repository import BATCH, by_id, healthy, only_failure
from trt_ci.config.schema import Model, Target
from trt_ci.report import Environment
from trt_ci.results import Location
from trt_runner.backends.task import Task
from trt_runner.execution.session import ModelSession
from trt_runner.models.facts import ModelFacts, TensorSpec
from trt_runner.suites.contract.suite import Contract
from trt_runner.suites.contract.triton.worker import check, rules
from trt_runner.suites.step import Step

PLAN = """name: "net"
platform: "tensorrt_plan"
max_batch_size: 8
input [
  { name: "x" data_type: TYPE_FP32 dims: [16] },  # a comment with { and "
  { name: "ids"
    data_type: TYPE_INT64
    dims: [-1] }
]
output { name: "y" data_type: TYPE_FP32 dims: [32] }
output { name: "z" data_type: TYPE_FP32 dims: [-1] }
"""
ONNX = PLAN.replace("tensorrt_plan", "onnxruntime_onnx")
Z = 'output { name: "z" data_type: TYPE_FP32 dims: [-1] }'
X = '{ name: "x" data_type: TYPE_FP32 dims: [16] },'
DIMS = {**BATCH, "seq": [4, 8, 64]}
TOKENIZER = """backend: "python" max_batch_size: 8
input { name: "text" data_type: TYPE_STRING dims: [1] }
output { name: "tokens" data_type: TYPE_INT64 dims: [-1] }"""
ENSEMBLE = """platform: "ensemble" max_batch_size: 8
input [{ name: "TEXT" data_type: TYPE_STRING dims: 1 }, { name: "X" data_type: TYPE_FP32 dims: 16 }]
output { name: "Y" data_type: TYPE_FP32 dims: [32] }
ensemble_scheduling { step [
  { model_name: "tokenizer" model_version: -1
    input_map { key: "text" value: "TEXT" }
    output_map { key: "tokens" value: "between" } },
  { model_name: "net" model_version: -1
    input_map { key: "x" value: "X" }
    input_map { key: "ids" value: "between" }
    output_map { key: "y" value: "Y" } }
] }"""


MODEL = healthy().SerializeToString()


def results(root, configs, *, batch="batch", more=(), outs=(), files=(), tensorrt=None, **settings):
    path = "models/net/1/model.onnx"
    written = {"net/1/model.onnx": MODEL, **dict(files)}
    written |= {f"{name}/config.pbtxt": text.encode() for name, text in configs.items()}
    for name, content in written.items():
        (file := root / "models" / name).parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(content)
    x, ids, y, z = (
        TensorSpec(name=name, dtype="int64" if name == "ids" else "float32", dims=[batch, size])
        for name, size in (("x", 16), ("ids", "seq"), ("y", 32), ("z", "seq"))
    )
    inputs = [x, ids.but(table=100), *more]
    rest = {"precision": "fp32", "ir_version": 10, "opsets": {}, "metadata": {}, "operators": {}}
    task = Task(
        name="m",
        root=root,
        file=root / path,
        model=Model(path=path, **{"dims": DIMS} | settings),
        configured=True,
        facts=ModelFacts(inputs=inputs, outputs=[y, z, *outs], size=1, **rest),
        target=Target(tensorrt=tensorrt),
        environment=Environment(backend="ort-cpu", version=""),
    )
    [step] = Contract().model_steps(task)
    with closing(ModelSession(task)) as session:
        return list(check.check(session, step)) if isinstance(step, Step) else [step]


def verdict(*arguments, **settings):
    return "; ".join(
        " ".join([r.status, *r.detail[1:], *([str(r.location.line)] if r.location else [])])
        for r in results(*arguments, **settings)
    )


@pytest.mark.parametrize(
    ("text", "old", "new", "expected"),
    [
        (PLAN, "", "", "passed"),
        (ONNX, "", "", "passed"),
        ("", "", "", "passed"),
        (PLAN, '"ids"', '"tokens"', "failed unknown input tokens 6"),
        (ONNX, '"z"', '"w"', "failed unknown output w 11"),
        (ONNX, X, "", "failed missing input x 4"),
        (PLAN, Z, "", "failed missing output z 10"),
        (ONNX, Z, "", "passed"),
        (PLAN, "TYPE_INT64", "TYPE_INT32", "failed type input ids 7"),
        (PLAN, "data_type: TYPE_INT64", "", "passed"),
        (ONNX, "data_type: TYPE_INT64", "", "failed type input ids 6"),
        (PLAN, "[16]", "[-1, 16]", "failed shape input x 5"),
        (PLAN, "[32]", "[31]", "failed shape output y 10"),
        (PLAN, "[16]", "[-1]", "passed"),
        (ONNX, "[16]", "[-1]", "failed shape input x 5"),
        (ONNX, Z, Z.replace("-1", "8"), "failed shape output z 11"),
        (PLAN, "[16]", "[4, 4] reshape { shape: [16] }", "passed"),
        (PLAN, "[16]", "[4, 5] reshape { shape: [16] }", "failed reshape input x 5"),
        (PLAN, "[16]", "[16] format: FORMAT_NCHW", "failed format input x 5"),
        (PLAN, "size: 8", "size: 9", "failed batch 3"),
        (ONNX, "size: 8", "size: 9", "passed"),
        (PLAN, "max_batch_size: 8", "", "passed"),
        (PLAN, "[-1] }\n]", "[65] }\n]", "failed range input ids 8"),
        (PLAN, "[-1] }\n]", "[64] }\n]", "passed"),
        (PLAN, "[16]", "[16] is_shape_tensor: true", "failed shape-tensor input x 5"),
        (PLAN, Z, Z + "dynamic_batching { preferred_batch_size: 9 }", "failed preferred-batch 11"),
        (PLAN, Z, Z + 'instance_group { profile: "1" }', "failed profile 1 11"),
        (PLAN, '"net"', '"other"', "failed name 1"),
        (PLAN, "max_batch_size", "max_batchsize", "failed field max_batchsize 3"),
        (PLAN, Z, Z + "of_tomorrow { a: 1 }", "warned field of_tomorrow 11"),
        (PLAN, "TYPE_INT64", "INT64", "failed syntax 7"),
        (PLAN, "size: 8", "size: ${batch}", "warned template 3"),
        (TOKENIZER, "", "", "not_run"),
        (ONNX, Z, Z + 'default_model_filename: "other.onnx"', "warned model-file 11"),
        (PLAN, Z, Z + 'default_model_filename: "other.plan"', "skipped"),
        (PLAN, '"net"', '"${name}"', "passed"),
        (PLAN, "name:", "\ufeffname:", "failed syntax 1"),
        (PLAN, "size: 8", "size:\xa08", "failed syntax 3"),
        (PLAN, "[32]", "[3_2]", "failed syntax 10"),
        (PLAN, "a comment", "1_0 \xa0 é", "passed"),
        (PLAN, "[32]", "[0]", "failed shape output y 10"),
        (ONNX, Z, Z.replace("-1", "0"), "failed shape output z 11"),
    ],
)
def test_a_config_against_its_model(tmp_path, text, old, new, expected):
    assert old in text
    assert verdict(tmp_path, {"net": text.replace(old, new)}) == expected


class Case(NamedTuple):
    """A config that breaks a rule with ``bad`` in place of each @, and is valid with ``good``."""

    text: str
    bad: str
    good: str
    expected: str
    settings: dict = {}
    named: str = "net"


def tensor(name, dtype="float32", *dims, **more):
    return TensorSpec(name=name, dtype=dtype, dims=list(dims), **more)


def given(*spec, **more):
    return {"more": [tensor(*spec, **more)]}


def warm(x="dims: 16", ids="dims: 8", batch=1, data="zero_data: true", more=""):
    return f"""model_warmup {{ name: "w" batch_size: {batch} {more}
        inputs {{ key: "x" value {{ data_type: TYPE_FP32 {x} {data} }} }}
        inputs {{ key: "ids" value {{ data_type: TYPE_INT64 {ids} zero_data: true }} }} }}
    """.replace("\n        ", " ")


def parameter(key, value="@"):
    return f'parameters {{ key: "{key}" value {{ string_value: "{value}" }} }} '


def accelerator(fields, device="gpu"):
    inner = f"{device}_execution_accelerator {{ {fields} }}"
    return ONNX + f"optimization {{ execution_accelerators {{ {inner} }} }}"


def control(fields, text=PLAN, more=""):
    return text + f'sequence_batching {{ control_input {{ name: "s" {fields} }} {more} }}'


def state(initial="", text=PLAN, dims="4", more=""):
    fields = f'input_name: "h" output_name: "h2" data_type: TYPE_FP32 dims: {dims} {initial}'
    return text + f"sequence_batching {{ state {{ {fields} }} {more} }}"


def initial(name="i", data_type="FP32", dims="4", data="zero_data: true"):
    return f'initial_state {{ name: "{name}" data_type: TYPE_{data_type} dims: {dims} {data} }}'


def graph(fields):
    return PLAN + f"optimization {{ cuda {{ graphs: true graph_spec {{ {fields} }} }} }}"


def slot(text, old):
    assert old in text
    return text.replace(old, "@", 1)


def ensemble(old, bad, expected, good=None, text=ENSEMBLE, **settings):
    text = slot(text, old) if old else text + "@"
    return Case(text, bad, old if good is None else good, expected, settings, "all")


def others(**configs):
    return {"files": {f"{name}/config.pbtxt": text.encode() for name, text in configs.items()}}


BARE = slot(PLAN, 'platform: "tensorrt_plan"')
ORT, TRT = 'backend: "onnxruntime" ', 'backend: "tensorrt" '
WHOLE = ONNX.replace("max_batch_size: 8", "").replace("dims: [", "dims: [-1, ")
START, END = (
    f"control {{ kind: CONTROL_SEQUENCE_{k} fp32_false_true: [0, 1] }}" for k in ("START", "END")
)
FLAG, ID = given("s", "float32", "batch", 1), given("s", "int64", "batch", 1)
FLAGS = {"more": [tensor(name, "float32", "batch", 1) for name in "st"]}
KEPT = {"more": [tensor("h", "float32", "batch", 4)], "outs": [tensor("h2", "float32", "batch", 4)]}
SIZE, COUNT = given("n", "int64", 3, is_shape=True), given("n", "int32", "batch")
IMAGE, FLAT = given("n", "float32", "batch", 3, 2, 2), given("n", "float32", "total")
N = 'input { name: "n" data_type: TYPE_FP32 @ }'
MADE = 'batch_input { target_name: "n" data_type: TYPE_INT32 @ }'
SPLIT = 'batch_output { source_input: "x" target_name: @ }'
CACHED = "response_cache { enable: true } "
METRIC = "model_metrics { metric_control { @ } }"
FAMILY, BUCKETS = 'metric_identifier { family: "f" } ', "histogram_options { buckets: 1 } "
SPANS = parameter("enable_multi_device", "true")
EXTRA = 'inputs { key: "e" value { data_type: TYPE_FP32 dims: 1 zero_data: true } }'
DATA = {"files": {"net/warmup/a": bytes(64), "net/warmup/b": bytes(63)}}
LABELS = {"files": {"net/labels.txt": b"", "labels.txt": b""}}
LABELED = PLAN.replace("[32]", '[32] label_filename: "@"')
STORED = {"files": {"net/1/model.onnx": onnx.parser.parse_model(
    '<ir_version: 8, opset_import: ["" : 17]> g (float[1] n) => (float[1] o) <float[1] n = {1}> '
    "{ o = Neg(n) }").SerializeToString()}}  # fmt: skip
ONE_STEP = """platform: "ensemble" max_batch_size: 8
input { name: "TEXT" data_type: TYPE_STRING dims: 1 }
output { name: "T" data_type: TYPE_INT64 dims: -1 }
ensemble_scheduling { step { model_name: "tokenizer" model_version: -1
  input_map { key: "text" value: "TEXT" } output_map { key: "tokens" value: "T" } } }"""
Y = 'output_map { key: "y" value: "Y" }'

CASES = [
    # Core, before auto-complete
    Case(slot(PLAN, '"net"'), '"other"', '"net"', "failed name"),
    Case(BARE, 'platform: "tensorrt"', TRT, "failed platform"),
    Case(ONNX + "@", TRT, ORT, "failed platform"),
    Case(BARE, 'platform: "ensemble"', "", "failed platform"),
    Case(BARE, 'backend: "TensorRT"', TRT, "failed backend"),
    Case(BARE + "default_model_filename: 'model.engine'", "", TRT, "failed backend"),
    Case(slot(PLAN, "8"), "-8", "8", "failed batch"),
    Case(PLAN + CACHED + "@", "sequence_batching {}", "dynamic_batching {}", "failed cache"),
    Case(PLAN + CACHED + "model_transaction_policy { decoupled: @ }", "true", "false",
         "failed cache"),
    Case(PLAN + "dynamic_batching { preferred_batch_size: @ }", "0", "1", "failed preferred-batch"),
    Case(slot(PLAN, "max_batch_size: 8") + "dynamic_batching { preferred_batch_size: 2 }",
         "", "max_batch_size: 2", "failed preferred-batch"),
    Case(PLAN + "sequence_batching { oldest { preferred_batch_size: @ } }", "9", "8",
         "failed preferred-batch"),
    Case(PLAN + "dynamic_batching { priority_levels: 2 @ }", "", "default_priority_level: 2",
         "failed priority"),
    Case(PLAN + "dynamic_batching { priority_levels: 2 default_priority_level: 1 "
         "priority_queue_policy { key: @ value {} } }", "3", "2", "failed queue-policy"),
    Case(PLAN + "dynamic_batching { preserve_ordering: true priority_levels: @ "
         "default_priority_level: 1 }", "2", "1", "failed ordering"),
    Case(PLAN + "dynamic_batching { preserve_ordering: true default_queue_policy { "
         "timeout_action: DELAY default_timeout_microseconds: @ } }", "5", "0", "failed ordering"),
    Case(PLAN + "sequence_batching { direct { minimum_slot_utilization: @ } }", "1.5", "1",
         "failed slots"),
    Case(control(START, more="@"), "control_input {}", "", "failed control", FLAG),
    Case(control(START, more="@"), 'control_input { name: "s" }', "", "failed control s", FLAG),
    Case(control(START, more='control_input { name: "t" @ }'), START, END, "failed control t",
         FLAGS),
    Case(control("control { fp32_false_true: [0, 1] @ }"), "bool_false_true: [0, 1]", "",
         "failed control s", FLAG),
    Case(control("control { fp32_false_true: @ }"), "1", "[0, 1]", "failed control s", FLAG),
    Case(control("control { kind: CONTROL_SEQUENCE_CORRID @ }"), "int32_false_true: [0, 1]",
         "data_type: TYPE_INT32", "failed control s", given("s", "int32", "batch", 1)),
    Case(control("control { kind: CONTROL_SEQUENCE_CORRID data_type: @ }"), "TYPE_FP32",
         "TYPE_INT64", "failed control s; failed type input s", ID),
    Case(PLAN + METRIC, BUCKETS, FAMILY + BUCKETS, "failed metrics"),
    Case(PLAN + METRIC, FAMILY, FAMILY + BUCKETS, "failed metrics"),
    Case(PLAN + 'runtime: "@libtriton_tensorrt.so"', "../", "", "failed runtime"),
    Case(PLAN + 'runtime: "@"', "tensorrt", "libtriton_tensorrt.so", "warned runtime"),
    Case(ONNX + "instance_group { kind: @ gpus: 0 }", "KIND_CPU", "KIND_GPU", "failed gpus"),
    Case(ONNX + "instance_group { gpus: @ }", "-1", "1", "failed gpus"),
    Case("@ instance_group { profile: '0' }", ORT, TRT, "failed profile"),
    Case(PLAN + "instance_group { profile: '@' }", "first", "0", "failed profile first"),
    Case(PLAN + parameter("TRITON_BATCH_STRATEGY_PATH", "a.so") + "@", "sequence_batching {}", "",
         "failed parameter TRITON_BATCH_STRATEGY_PATH"),
    Case(PLAN + "version_policy { latest { @ } }", "", "num_versions: 2", "failed version"),
    Case(PLAN + "version_policy { specific { versions: @ } }", "2", "[1, 2]", "warned version"),
    # Core, after it
    Case(ONNX + "@", "output { data_type: TYPE_FP32 dims: 1 }", "", "failed unknown output"),
    Case(WHOLE + N, "dims: 1 reshape {}", "dims: 1", "failed reshape input n", given("n")),
    Case(ONNX + N, "", "dims: 1", "failed shape input n", given("n")),
    Case(slot(PLAN, "[-1]"), "0", "4", "failed shape input ids"),
    Case(slot(PLAN, "[16]"), "[4, 5] reshape { shape: 16 }", "[4, 4] reshape { shape: 16 }",
         "failed reshape input x"),
    Case(PLAN + N, "dims: 12 reshape { shape: [3, 2, 2] } format: FORMAT_NCHW",
         "dims: [3, 2, 2] format: FORMAT_NCHW", "failed format input n", IMAGE),
    Case(slot(ONNX, "[16]"), "16 is_shape_tensor: true", "16", "failed shape-tensor input x"),
    Case(slot(PLAN, "[16]"), "16 is_non_linear_format_io: true", "16", "failed format input x"),
    Case(PLAN + N, "is_non_linear_format_io: true", "", "warned format input n", IMAGE),
    Case(PLAN + MADE, "", 'source_input: "x"', "failed batch-source n", COUNT),
    Case(ONNX + MADE, 'source_input: "w"', 'source_input: "x"', "failed batch-source n", COUNT),
    Case(ONNX + slot(MADE.replace("@", 'source_input: "x"'), "TYPE_INT32"), "TYPE_INT64",
         "TYPE_INT32", "failed type input n; failed batch-input", COUNT),
    Case(ONNX + SPLIT, '"w"', '"z"', "failed batch-output"),
    Case(ONNX + SPLIT, '["z", "z"]', '["y", "z"]', "failed batch-output"),
    Case(state(initial() + "@"), initial("j"), "", "failed state h", KEPT),
    Case(state(initial(), more='state { input_name: "h" output_name: "h2" data_type: TYPE_FP32 '
         "dims: 4 @ }"), initial(), "", "failed state h", KEPT),
    Case(state(initial(data_type="@")), "FP16", "FP32", "failed state-type h i", KEPT),
    Case(state(initial("@")), "", "i", "failed state-name h", KEPT),
    Case(state(initial(dims="@"), dims="-1"), "-1", "4", "failed state-shape h i", KEPT),
    Case(state(initial(data="@")), "", "zero_data: true", "failed state-data h i", KEPT),
    # The backends' settings
    Case(PLAN + "instance_group { kind: @ }", "KIND_CPU", "KIND_AUTO", "failed instance"),
    Case(PLAN + SPANS + parameter("multi_device_gpus", "0,1") + "instance_group { kind: @ }",
         "KIND_GPU", "KIND_MODEL", "failed instance"),
    Case(PLAN + SPANS + parameter("multi_device_gpus") + "instance_group { kind: KIND_MODEL }",
         "0", "0, 1", "failed multi-device"),
    Case(slot(PLAN, "[16]"), "16 optional: true", "16", "failed optional x"),
    Case(graph("batch_size: @"), "9", "8", "failed graph-batch"),
    Case(graph("batch_size: 2 input { key: 'ids' value { dim: 8 } } graph_lower_bound { "
         "batch_size: 1 input { key: 'ids' value { dim: @ } } }"), "9", "4", "failed graph-shape"),
    Case(PLAN + parameter("execution_context_allocation_strategy"), "static", "STATIC",
         "failed parameter execution_context_allocation_strategy"),
    Case(ONNX + parameter("execution_mode"), "parallel", "${mode}",
         "failed parameter execution_mode"),
    Case(ONNX + parameter("cudnn_conv_algo_search", "3") + "instance_group { kind: @ }", "KIND_GPU",
         "KIND_CPU", "failed parameter cudnn_conv_algo_search"),
    Case(accelerator("name: '@'"), "trt", "tensorrt", "failed accelerator trt"),
    Case(accelerator("name: '@' parameters { key: 'k' value: '1' }"), "tensorrt", "cuda",
         "failed accelerator tensorrt k"),
    Case(accelerator("name: 'tensorrt' parameters { key: 'precision_mode' value: '@' }"), "fp16",
         "FP16", "failed accelerator tensorrt precision_mode"),
    Case(accelerator("name: '@'", "cpu"), "mkl", "openvino", "failed accelerator mkl"),
    # The backends' tensors
    Case(slot(PLAN, '"x"'), '"w"', '"x"', "failed unknown input w"),
    Case(PLAN + "@", 'input { name: "w" }', "", "failed unknown input w"),
    Case(slot(ONNX.replace(Z, ""), 'platform: "onnxruntime_onnx"'), TRT, ORT,
         "failed missing output z"),
    Case(ORT + f"input [{X[:-1]} @]", "",
         ', { name: "ids" data_type: TYPE_INT64 dims: -1 }', "failed missing input ids"),
    Case(PLAN + "@", 'input { name: "x" }', "", "failed twice input x"),
    Case(control(START, "@"), TRT, PLAN, "failed twice input s", FLAG),
    Case(state(text=BARE + N.replace('"n"', '"h"').replace("@", "dims: 4")), ORT, TRT,
         "failed twice input h", KEPT),
    Case(BARE + N.replace("FP32 @", "UINT16 dims: 1"), TRT, ORT, "failed type input n",
         given("n", "uint16", "batch", 1)),
    Case(slot(PLAN, "TYPE_FP32"), "TYPE_FP16", "TYPE_FP32", "warned type input x",
         {"precisions": ["fp16"]}),
    Case(slot(PLAN, "TYPE_INT64"), "TYPE_INT64", "TYPE_INT32", "failed type input ids",
         {"tensorrt": "8.5"}),
    Case(slot(ONNX, "TYPE_INT64"), "TYPE_INT32", "TYPE_INT64", "failed type input ids",
         {"tensorrt": "8.6"}),
    Case(control("control { @_false_true: [0, 1] }"), "int32", "fp32", "failed type input s", FLAG),
    Case(control(START, BARE), ORT, TRT, "failed shape input s", given("s", "float32", "batch")),
    Case(state(dims="@"), "5", "4", "failed shape input h; failed shape output h2", KEPT),
    Case(state(dims="@", text=ONNX), "5", "4", "failed shape input h", KEPT),
    Case(PLAN + MADE.replace("@", 'source_input: "x" kind: @'), "BATCH_ITEM_SHAPE",
         "BATCH_ITEM_SHAPE_FLATTEN", "failed shape input n", COUNT),
    Case(PLAN + "instance_group { profile: '@' }", "1", "0", "failed profile 1"),
    Case(PLAN + "instance_group { profile: '@' }", "1", "0", "warned profile 1", {"dims": {}}),
    Case(slot(PLAN, "8"), "9", "8", "failed batch"),
    Case(BARE, TRT, ORT, "failed small-batch",
         {"dims": {"batch": [9, 9, 16]}}),
    Case(BARE, TRT, ORT, "warned small-batch", {"dims": {"batch": [2, 4, 8]}}),
    Case(PLAN + N.replace("FP32 @", "INT32 dims: 1 reshape {} @"), "is_shape_tensor: true", "",
         "failed shape-tensor input n", COUNT),
    Case(PLAN + 'input { name: "n" dims: @ }', "3", "2", "failed shape input n", SIZE),
    Case(PLAN + 'input { name: "n" @ }', "", "dims: 1 reshape {}", "failed shape input n",
         given("n", "int64", is_shape=True)),
    Case(PLAN + 'input { name: "n" dims: 2 @ }', "", "is_shape_tensor: true",
         "failed shape-tensor input n", SIZE | {"tensorrt": "10.2"}),
    Case(BARE + SPLIT.replace("@", '"n"') + N.replace("input", "output").replace("@", "dims: -1"),
         TRT, ORT, "failed shape output n", {"outs": [tensor("n", "float32", "batch")]}),
    Case(BARE + N.replace("@", "dims: 1"), TRT, ORT, "failed shape input n", given("n")),
    Case(PLAN + N.replace("@", "allow_ragged_batch: true dims: @"), "4", "-1",
         "failed ragged input n", FLAT),
    Case(slot(PLAN, "[-1]"), "-1 allow_ragged_batch: true", "-1", "failed ragged input ids"),
    Case(slot(ONNX, "[-1]"), "-1 allow_ragged_batch: true", "-1", "failed ragged input ids"),
    Case(slot(PLAN, "[-1]"), "3", "4", "failed range input ids"),
    Case(slot(ONNX, "[16]"), "-1", "16", "failed shape input x"),
    Case(ONNX + N, "dims: 2", "dims: [1, 1]", "failed shape input n", given("n")),
    Case(ORT + "max_batch_size: @", "4", "0", "failed batch", {"outs": [tensor("o", "bool", 1)]}),
    # With no outputs, auto-complete turns batching on whatever the shapes say.
    Case(WHOLE.split("output")[0] + "@", "",
         'output { name: "y" data_type: TYPE_FP32 dims: [-1, 32] }',
         "failed shape input x; failed shape input ids"),
    Case(slot(WHOLE, "16]"), "16] optional: true", "16]", "failed optional x"),
    Case(WHOLE + N, "dims: 1", "dims: 1 optional: true", "failed optional input n", STORED),
    Case("@" + N.replace("@", "dims: 1 optional: true"), ONNX, WHOLE, "failed optional n", STORED),
    # Warm-up
    Case(PLAN + slot(warm(), '"x"'), '"w"', '"x"', "failed warmup-unknown w w"),
    Case(control(START) + warm(more="@"), "", EXTRA.replace('"e"', '"s"'),
         "failed warmup-missing w", FLAG),
    Case(PLAN + warm(more="@"), EXTRA, "", "warned warmup-unknown w e"),
    Case(ONNX + warm(more=EXTRA, batch="@"), "1", "0", "failed warmup-unknown w e"),
    Case(PLAN + warm(ids="dims: @"), "-1", "4", "failed warmup-shape w ids"),
    Case(PLAN + warm(ids="dims: @"), "65", "64", "failed warmup-shape w ids"),
    Case(ONNX + warm(x="dims: @"), "[1, 16]", "16", "failed warmup-shape w x"),
    Case(PLAN + warm(data="@"), "", "random_data: true", "failed warmup-data w x"),
    Case(PLAN + slot(warm(), "INT64"), "INT32", "INT64", "failed warmup-type w ids"),
    Case(PLAN + warm(batch="@"), "9", "8", "failed warmup-batch w"),
    Case(ORT + warm(batch="@"), "5", "4", "failed warmup-batch w"),
    Case(ONNX + warm(batch=9) + "instance_group { passive: @ }", "false", "true",
         "failed warmup-batch w"),
    Case(ONNX + warm().replace("zero_", "random_") + "instance_group { kind: @ }", "KIND_CPU",
         "KIND_GPU", "warned warmup-data w ids"),
    # Files
    Case(ONNX + "default_model_filename: '@'", "net.onnx", "model.onnx", "warned model-file"),
    Case(LABELED, "classes.txt", "labels.txt", "warned labels y", LABELS),
    Case(LABELED, "../labels.txt", "./labels.txt", "failed labels y", LABELS),
    Case(PLAN + warm(data="input_data_file: '@'"), "c", "a", "warned data-file w x", DATA),
    Case(PLAN + warm(data="input_data_file: '@'"), "b", "a", "failed data-size w x", DATA),
    Case(state(initial(data="data_file: '@'")), "a", "h", "warned data-file h i",
         KEPT | {"files": {"net/initial_state/h": bytes(16)}}),
    # Ensembles
    ensemble('platform: "ensemble"', "", "failed ensemble-platform all"),
    ensemble("", 'backend: "python"', "failed ensemble-backend all"),
    ensemble("", "instance_group {}", "failed ensemble-instance all"),
    ensemble("", "optimization {}", "failed ensemble-optimization all"),
    ensemble("", "model_warmup {}", "failed ensemble-warmup all"),
    ensemble("data_type: TYPE_STRING", "", "failed ensemble-type all input TEXT"),
    Case("@", 'platform: "ensemble" ensemble_scheduling {}', PLAN, "failed ensemble-steps net"),
    ensemble(Y, "", "failed ensemble-step all net"),
    ensemble('"tokenizer"', '"words"', "warned ensemble-model all words"),
    ensemble('"tokenizer"', '"outer"', "failed ensemble-circular all outer", '"inner"',
             text=ENSEMBLE.replace('"text"', '"TEXT"').replace('"tokens"', '"T"'),
             **others(inner=ONE_STEP, outer=ONE_STEP.replace("tokenizer", "all"))),
    ensemble('"net" model_version: -1', '"net"', "failed ensemble-version all net"),
    ensemble('"net" model_version: -1', '"net" model_version: 2', "warned ensemble-version all net",
             '"net" model_version: 1'),
    ensemble("8", "9", "failed ensemble-batch all tokenizer; failed ensemble-batch all net"),
    ensemble('"ids"', '"input_ids"', "failed ensemble-map all net input_ids"),
    ensemble('input_map { key: "x" value: "X" }', "",
             "failed ensemble-map all net x; failed ensemble-unread all X"),
    ensemble("FP32 dims: [32]", "FP16 dims: [32]", "failed ensemble-type all Y"),
    ensemble("dims: 16", "dims: 17", "failed ensemble-shape all X"),
    ensemble(Y, Y + 'output_map { key: "z" value: "Y" }', "failed ensemble-twice all Y"),
    ensemble('"between"', '"b"', "failed ensemble-unwritten all between"),
    ensemble("", 'output { name: "W" data_type: TYPE_FP32 dims: 1 }',
             "failed ensemble-unwritten all W"),
    ensemble('"x" value: "X" }', '"x" value: "Z" } output_map { key: "z" value: "Z" }',
             "failed ensemble-unread all X; failed ensemble-cycle all"),
    ensemble('"tokenizer"', '"stream"', "failed ensemble-decoupled all net",
             **others(stream=TOKENIZER + " model_transaction_policy { decoupled: true }")),
]  # fmt: skip


def judged(root, case, filling):
    configs = {"net": PLAN, "tokenizer": TOKENIZER, case.named: case.text.replace("@", filling)}
    found = results(root, configs, **{"triton": "models/net/config.pbtxt"} | case.settings)
    return "; ".join(" ".join([result.status, *result.detail[1:]]) for result in found)


@functools.cache
def broken_by(index):
    """The verdict on a case's bad form, and the rules that it fires."""
    fired = set()

    def recorded(*arguments):
        found = list(rules.broken(*arguments))
        fired.update(rule for rule, _ in found)
        return found

    with tempfile.TemporaryDirectory() as root, mock.patch.object(check, "broken", recorded):
        return judged(Path(root), CASES[index], CASES[index].bad), fired


@pytest.mark.parametrize("index", range(len(CASES)), ids=lambda n: CASES[n].expected.split(";")[0])
def test_a_rule_fires_and_spares_its_valid_neighbor(tmp_path, index):
    assert broken_by(index)[0] == CASES[index].expected
    assert judged(tmp_path, CASES[index], CASES[index].good) == "passed"


def test_every_rule_has_a_case():
    every = {rule for table in (*check.OF_A_MODEL, *check.OF_AN_ENSEMBLE) for rule in table.rules}
    idle = every.difference(*(broken_by(index)[1] for index in range(len(CASES))))
    assert [rule.cause for rule in idle] == []


def test_only_ranges_that_are_given_or_fixed_limit_the_batch(tmp_path):
    [guessed] = results(tmp_path, {"net": PLAN}, dims={})
    assert guessed.status == "passed" and "`max_batch_size` was not checked" in guessed.message
    assert verdict(tmp_path, {"net": PLAN}, dims={}, batch=1) == "failed batch 3"
    assert verdict(tmp_path, {"net": ONNX}, dims={}, batch=8) == "failed batch 3"
    profiles = {"small": {"batch": [1, 1, 2]}, "large": {"batch": [2, 4, 8]}}
    assert verdict(tmp_path, {"net": PLAN}, profiles=profiles) == "failed batch 3"
    for chosen, expected in (('"0", "1"', "passed"), ('"1"', "warned small-batch 3")):
        text = f"{PLAN} instance_group {{ profile: [{chosen}] }}"
        assert verdict(tmp_path, {"net": text}, profiles=profiles) == expected


def test_a_fixed_size_must_lie_in_every_profile_and_a_warm_up_in_one(tmp_path):
    profiles = {"short": {"seq": [1, 2, 8]}, "long": {"seq": [8, 16, 64]}}
    both = PLAN + 'instance_group { profile: ["0", "1"] }'
    fixed = both.replace("[-1] }\n]", "[4] }\n]")
    assert verdict(tmp_path, {"net": fixed}, profiles=profiles) == "failed range input ids 8"
    assert verdict(tmp_path, {"net": both + warm(ids="dims: 4")}, profiles=profiles) == "passed"


def test_a_field_in_a_map_is_found_by_its_key(tmp_path):
    text = PLAN + warm(x="\ndims: 15\n").replace("inputs", "\ninputs")
    assert verdict(tmp_path, {"net": text}) == "failed warmup-shape w x 14"


def test_a_version_that_triton_does_not_load_is_left_alone(tmp_path):
    (tmp_path / "models/net/2").mkdir(parents=True)
    wrong = ONNX.replace("[32]", "[64]")
    assert verdict(tmp_path, {"net": wrong}) == "skipped"
    assert verdict(tmp_path, {"net": wrong + "version_policy { all {} }"}).startswith("failed")


def test_a_named_config_must_be_in_the_repository(tmp_path):
    (tmp_path / "out.pbtxt").write_text(PLAN)
    (root := tmp_path / "root").mkdir()
    (root / "link.pbtxt").symlink_to(tmp_path / "out.pbtxt")
    assert verdict(root, {}, triton="link.pbtxt") == verdict(root, {}, triton="no.pbtxt") == "error"


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        ("", "", "passed"),
        ('key: "ids"', 'key: "input_ids"', "failed ensemble-map all net input_ids 10"),
        ('"ids" value: "between"', '"ids" value: "b"', "failed ensemble-unwritten all b 10"),
        ("FP32 dims: [32]", "FP16 dims: [32]", "failed ensemble-type all Y 11"),
        ("dims: 16", "dims: 17", "failed ensemble-shape all X 9"),
        ('"net"', '"nett"', "warned ensemble-model all nett 8"),
        ("size: 8", "size: 4", "passed"),
        (
            "size: 8",
            "size: 9",
            "failed ensemble-batch all tokenizer 1; failed ensemble-batch all net 1",
        ),
        (
            'input_map { key: "x" value: "X" }',
            "",
            "failed ensemble-map all net x 8; failed ensemble-unread all X 2",
        ),
        (
            '"x" value: "X" }',
            '"x" value: "Y" }',
            "failed ensemble-shape all Y 9; failed ensemble-unread all X 2; "
            "failed ensemble-cycle all 8",
        ),
    ],
)
def test_the_wiring_of_an_ensemble(tmp_path, old, new, expected):
    assert old in ENSEMBLE
    files = {"net": PLAN, "tokenizer": TOKENIZER, "all": ENSEMBLE.replace(old, new)}
    assert verdict(tmp_path, files) == expected


def test_a_change_to_the_config_alone_is_found_unasked_at_its_line(repo):
    path = "models/net/config.pbtxt"
    text = 'backend: "onnxruntime"\ninput { name: "x" data_type: TYPE_FP32 dims: 16 }\n'
    repo.write("models/net/1/model.onnx", healthy()).write(path, text).commit()
    repo.write(path, text.replace('"x"', '"pixels"'))

    report = repo.check("main", suites=["contract"], backend="ort-cpu")
    failure = only_failure(report)
    assert failure.blocks and failure.location == Location(path=path, line=2)
    assert 'no input pixels, only x. Triton will not load the model. Write "x"' in failure.message
    assert by_id(report, f"{failure.model}/contract/interface").status == "passed"


def test_a_label_file_that_is_renamed_is_no_stale_pass(repo):
    text = 'output { name: "y" data_type: TYPE_FP32 dims: 32 label_filename: "labels.txt" }'
    repo.write("net/1/model.onnx", healthy()).write("net/config.pbtxt", text)

    def statuses():
        report = repo.commit().check(**STATIC)
        return [result.status for result in report.results if result.detail[:1] == ["triton"]]

    repo.write("net/labels.txt", "cat")
    assert statuses() == ["passed"]
    (repo.root / "net/labels.txt").rename(repo.root / "net/classes.txt")
    assert statuses() == ["warned"]


def test_an_output_is_compared_as_onnx_runtime_infers_it(repo):
    model = onnx.parser.parse_model("""<ir_version: 8, opset_import: ["" : 17]>
        g (float[batch, 4] x) => (float[batch, wide] y)
        { y = Concat<axis = 1>(x, x) }""")
    entry = 'output {{ name: "y" data_type: TYPE_FP32 dims: {} }}'.format
    repo.write("net/1/model.onnx", model).write("net/config.pbtxt", entry(8)).commit()
    assert repo.check(**STATIC).exit_status == 0
    repo.write("net/config.pbtxt", entry(-1))
    assert "`dims: [8]`" in only_failure(repo.check(**STATIC)).message


def test_a_named_config_is_annotated_at_its_own_line(repo):
    text = 'backend: "tensorrt"\n\nmax_batch_size: 9\n'
    repo.holding(healthy(), dims=BATCH, triton="net/config.pbtxt").write("net/config.pbtxt", text)

    failure = only_failure(repo.commit().check(suites=["contract"], backend="ort-cpu"))
    assert failure.location == Location(path="net/config.pbtxt", line=3)


WRONG = """backend: "tensorrt"  # name: "x"
max_batch_size: 64
input [{ name: "pixels" data_type: TYPE_FP32 dims: [16] }]
output {
  name: "y"
  data_type: TYPE_INT32
  dims: [
    7
  ]
}
"""
STATIC = {"suites": ["contract"], "backend": "ort-cpu"}


def test_fix_rewrites_the_fields_that_are_wrong_and_nothing_else(repo):
    repo.holding(healthy(), dims=BATCH, triton="net/config.pbtxt")
    repo.write("net/config.pbtxt", WRONG.replace("\n", "\r\n").encode()).commit()

    assert repo.check(fix=True, **STATIC).exit_status == 0
    right = WRONG.replace("64", "8").replace("pixels", "x").replace("INT32", "FP32")
    right = right.replace("[\n    7\n  ]", "[32]").replace("\n", "\r\n")
    assert (repo.root / "net/config.pbtxt").read_bytes() == right.encode()


@pytest.mark.parametrize("why", ["prepared", "shared", "ensemble"])
def test_no_fix_is_offered_that_could_do_harm(repo, why):
    text = (
        'backend: "tensorrt" max_batch_size: 64\ninput { name: "x" data_type: TYPE_FP32 dims: 16 }'
    )
    served = {"path": "m.onnx", "dims": BATCH, "triton": "net/config.pbtxt"}
    top = {
        "prepared": {"prepare": "sed -i '1i # filled in' net/config.pbtxt"},
        "shared": {"models": {"m": served, "large": served | {"dims": {"batch": [1, 2, 64]}}}},
    }.get(why)
    repo.holding(healthy(), top, **served).write("net/config.pbtxt", text)
    if why == "ensemble":
        repo.write(
            "all/config.pbtxt",
            """platform: "ensemble" max_batch_size: 64
            input { name: "X" data_type: TYPE_FP32 dims: 16 }
            output { name: "Y" data_type: TYPE_FP32 dims: 32 }
            ensemble_scheduling { step { model_name: "net" model_version: -1
              input_map { key: "x" value: "X" } output_map { key: "y" value: "Y" } } }""",
        )

    report = repo.commit().check(**STATIC)
    assert (only_failure(report).id, report.suggestions) == ("m/contract/triton/batch", [])


def test_a_model_of_an_ensemble_needs_no_config(tmp_path):
    files = {"tokenizer/1/model.py": b""}
    assert verdict(tmp_path, {"net": PLAN, "all": ENSEMBLE}, files=files) == "passed"
