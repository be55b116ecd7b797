import pytest

from trt_ci.config.file import read_config
from trt_ci.config.schema import Model
from trt_ci.errors import ConfigError


def entry(line):
    return read_config(
        f"models:\n  m:\n    path: m.onnx\n    {line}\n".encode(), "t.yml"
    ).config.models["m"]


@pytest.mark.parametrize(
    ("key", "text", "amount", "relative"),
    [
        ("flops", "+10%", 1.1, True),
        ("flops", "8 GFLOPs", 8e9, False),
        ("flops", "1.5e9", 1.5e9, False),
        ("parameters", "7B", 7e9, False),
        ("engine_memory", "2 GB", 2e9, False),
        ("plan_size", "1.5MiB", 1.5 * 2**20, False),
        ("file_size", "1000", 1000, False),
        ("latency", "0.5 s", 500, False),
    ],
)
def test_a_budget_is_read_with_its_unit_and_survives_the_way_to_a_worker(
    key, text, amount, relative
):
    model = entry(f"budget: {{{key}: {text}}}")
    limit = model.budget.limits[key]

    assert (limit.amount, limit.relative) == (pytest.approx(amount), relative)
    assert Model.model_validate_json(model.model_dump_json()) == model


@pytest.mark.parametrize(
    ("line", "advice"),
    [
        ("budget: {flops: 10%}", "such as +10%"),
        ("budget: {file_size: 5 ms}", "such as 500 MB"),
        ("budget: {latency: 5}", "such as 5 ms"),
        ("budget: {plan_size: -1}", "such as 500 MB"),
        ("budget: {flops: 1e999}", "such as 8 GFLOPs"),
        ("budget: {flop: +1%}", "Did you mean 'flops'"),
        ("drift: never", "give `forbid`"),
        ("drift: {min_agreement: 95}", "less than or equal to 1"),
        ("drift: {min_cosin: 0.9}", "Did you mean 'min_cosine'"),
    ],
)
def test_a_mistake_is_explained(line, advice):
    with pytest.raises(ConfigError) as error:
        entry(line)
    assert advice in str(error.value)
