"""Reports written by hand, for tests of how a report is shown."""

from trt_ci.report import Environment, ModelSummary, Note, OperatorCount, Report, Rewrite
from trt_ci.results import AppliedRule, BaseOutcome, Location, Node, Reproducer, Result, Suggestion
from trt_ci.vocabulary import PRECISIONS

HEAD, BASE = "3f2a1c9" + "0" * 33, "91be004" + "1" * 33
RTX = Environment(backend="tensorrt-rtx", version="1.7.1.116")
URL = "https://bot.example/runs/7"


def result(id, status="passed", change="unchanged", **fields):
    """A result whose model, suite and precision are read from its id."""
    parts = id.split("/")
    model, suite = ("", "conformance") if parts[0] == "conformance" else (*parts, "load")[:2]
    precision = next((part for part in parts if part in PRECISIONS), None)
    defaults = {
        "model": model,
        "suite": suite,
        "precision": precision,
        "detail": parts[1 + bool(model) + bool(precision) :],
        "role": {"conformance": "case"}.get(suite, "difference" if "changes" in parts else "check"),
        "evidence": None if status in ("not_run", "error", "skipped") else "built",
        "message": f"The message of {id}.",
    }
    return Result(id=id, status=status, change=change, **defaults | fields)


def report(*results, **fields):
    return Report(
        results=list(results), **{"environment": RTX, "head": HEAD, "base": BASE} | fields
    )


def passed_on_base(summary, **metrics):
    return BaseOutcome(status="passed", summary=summary, metrics=metrics)


def probe(seq, **fields):
    shape = {"batch": 8, "seq": seq}
    defaults = {"evidence": "cpu", "summary": "runs", "shape": shape, "role": "probe"}
    return result(f"encoder/shapes/fp32/batch=8,seq={seq}", **defaults | fields)


def case(name, operator, status="passed", change="unchanged"):
    nodes = [Node(name="", operator=operator)] if operator else []
    return result(f"conformance/{name}", status, change, nodes=nodes)


NARROWING = Suggestion(
    path="trtbot.yml",
    start_line=6,
    end_line=6,
    original="      seq: [1, 128, 600]",
    replacement="      seq: [1, 128, 512]",
    verified=True,
    title="Narrow seq to 512",
    cost="Enlarge the position table if you need more. This gives up seq above 512.",
    evidence="cpu",
    fixes=["encoder/shapes/fp32/batch=8,seq=600"],
)
UNSUPPORTED = result(
    "encoder/coverage/fp32/Det",
    "failed",
    "regressed",
    summary="Det is unsupported",
    message="Node /head/Det_0 (Det) is unsupported. Replace it, or add a plugin.",
    base=passed_on_base("412/412 nodes"),
    nodes=[Node(name="/head/Det_0", operator="Det", source=Location(path="model.py", line=57))],
    location=Location(path="model.py", line=57),
    rtx_only=True,
    reproducer=Reproducer(
        file_name="Det.onnx", command="trtbot check Det.onnx", content=b"\x08\xff"
    ),
)
REPAIR = Suggestion(
    path="model.py",
    start_line=57,
    end_line=57,
    original="d = torch.det(m)",
    replacement="d = m[0, 0] * m[1, 1] - m[0, 1] * m[1, 0]",
    verified=True,
    title="Write out the determinant",
    evidence="built",
    basis="It answers as before at 3 shapes.",
    fixes=[UNSUPPORTED.id],
)
REWRITE = Rewrite(
    path="models/encoder.onnx",
    command="trtbot rewrite models/encoder.onnx -o models/encoder.onnx",
    cost="The next export undoes it.",
    **REPAIR.model_dump(include={"title", "evidence", "basis"}),
    fixes=REPAIR.fixes,
)
TOO_LONG = probe(
    600,
    status="failed",
    change="regressed",
    summary="fails above seq 512 at position_lookup",
    message="Fails at seq=600 in node /embeddings/Add_1 (Add). The largest seq that works is 512.",
    base=passed_on_base("seq 1–512"),
    location=Location(path="trtbot.yml", line=2),
)
NO_GPU = [
    result("encoder/accuracy/fp16/engine", "not_run", needs_gpu=True, summary="engine accuracy"),
    result("encoder/latency/fp32", "not_run", needs_gpu=True, summary="latency"),
]
HEALTHY = [
    result("encoder/load/file", evidence="static", summary="opset 17", reused=True),
    result("encoder/coverage/fp32", summary="412/412 nodes", metrics={"plan_bytes": 9.1e7}),
    *(probe(seq, change="new") for seq in (1, 37, 128)),
    *NO_GPU,
]


def broken():
    """A pull request with a little of everything."""
    return report(
        *HEALTHY,
        UNSUPPORTED,
        TOO_LONG,
        result(
            "encoder/accuracy/int8/dataset",
            evidence="cpu",
            estimate=True,
            summary="top-1 96.5%",
            metrics={"score": 0.965},
            base=passed_on_base("top-1 96.6%", score=0.966),
        ),
        result(
            "encoder/accuracy/fp16/estimate",
            "xfailed",
            "new",
            evidence="cpu",
            estimate=True,
            shape={"batch": 8, "seq": 128},
            metrics={"max_abs_error": 0.02, "cosine": 0.99991},
            rule=AppliedRule(reason="Attention overflows", link="https://bugs.example/4"),
        ),
        suggestions=[NARROWING],
        notes=[Note(kind="weaker", message="A rule was added for encoder/accuracy/fp16.")],
        models=[
            ModelSummary(
                name="encoder",
                path="models/encoder.onnx",
                operators={
                    "Add": OperatorCount(nodes=411),
                    "Det": OperatorCount(nodes=1, unsupported=1),
                },
            )
        ],
    )
