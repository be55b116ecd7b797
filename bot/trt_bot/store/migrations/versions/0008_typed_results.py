"""Gives the first release's results the fields that it put only into their ids and suites."""

import json
import zlib
from typing import Any

import sqlalchemy as sa
from alembic import op

revision = "0008"
down_revision = "0007"

_JOBS = sa.table("jobs", sa.column("id", sa.Text), sa.column("packed_report", sa.LargeBinary))
_WORK_FOR_A_GPU = {"shapes": "the engine at each shape", "accuracy": "engine accuracy"}


def upgrade() -> None:
    connection = op.get_bind()
    # One at a time, since all the reports together may not fit into memory.
    with_report = sa.select(_JOBS.c.id).where(_JOBS.c.packed_report.is_not(None))
    for job_id in connection.scalars(with_report).all():
        this_job = _JOBS.c.id == job_id
        packed = connection.scalars(sa.select(_JOBS.c.packed_report).where(this_job)).one()
        try:
            report = json.loads(zlib.decompress(packed))
        except (zlib.error, ValueError):
            continue  # A damaged report must not keep the bot from starting.
        if any("detail" not in result for result in report["results"]):
            report["results"] = [with_fields(result) for result in report["results"]]
            packed = zlib.compress(json.dumps(report).encode())
            connection.execute(_JOBS.update().where(this_job).values(packed_report=packed))


def with_fields(result: dict[str, Any]) -> dict[str, Any]:
    name, model, suite = result["id"], result["model"], result["suite"]
    prefix = "/".join(filter(None, [model, suite, result.get("precision")])) + "/"
    detail = name.removeprefix(prefix).split("/") if name.startswith(prefix) else []
    added: dict[str, Any] = {
        "detail": detail,
        "own_precision": suite in ("coverage", "shapes") or detail[:1] == ["outputs"],
        "prerequisite": suite == "load" and detail in (["file"], ["export"]),
    }
    if suite == "conformance" and detail not in (["base"], ["libraries"]):
        added["role"] = "case"
    elif suite == "shapes" and result.get("status") == "passed" and result.get("shape"):
        added["role"] = "probe"
    elif suite == "contract" and detail == ["changes"]:
        added["role"] = "difference"
    if result.get("needs_gpu"):
        added["summary"] = _WORK_FOR_A_GPU.get(suite, suite)
    if fault := result.get("fault"):
        kind, *places = fault.split("@")
        added["failure"] = {
            "kind": kind,
            "places": [int(place) for place in places if place.isdecimal()],
            "extent": result.get("extent", 0.0),
        }
    return result | added
