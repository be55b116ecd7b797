"""The server whose forks become ``trtbot``, a job's process, a worker or an ONNX export."""

import contextlib
import ctypes
import importlib
import pkgutil
import sys
from pathlib import Path

from tests.support.forks.redirection import Redirection
from tests.support.forks.serving import serve

_LIBRARIES = (
    "celery.apps.worker",
    "gunicorn.workers.gthread",
    "kombu.transport.redis",
    "kombu.transport.sqlalchemy",
    "onnx.reference",
    "onnxruntime",
    "psycopg",
    "sqlalchemy.dialects.postgresql",
    "sqlalchemy.dialects.sqlite",
    "tensorrt_rtx",
)
_NOT_OURS_TO_IMPORT = {"__main__", "child", "scripts"}
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3


def _import_all():
    from pydantic import BaseModel

    names = list(_LIBRARIES)
    for package in map(importlib.import_module, ("trt_ci", "trt_runner", "trt_bot", "action")):
        found = pkgutil.walk_packages(package.__path__, f"{package.__name__}.")
        names += (m.name for m in found if _NOT_OURS_TO_IMPORT.isdisjoint(m.name.split(".")))
    for name in names:
        with contextlib.suppress(ImportError):  # A fork that needs it fails as Python would.
            importlib.import_module(name)
    models = [BaseModel]
    for model in models:
        models += model.__subclasses__()
        if model.__module__.startswith("trt_"):
            model.model_rebuild(raise_errors=False)
    # These run as the main module.
    del sys.modules["trt_runner.agent.job"], sys.modules["trt_runner.isolation.workers.worker"]


def _prepare():
    _import_all()
    # TensorRT takes and frees 64 MiB for each build, which is two thirds of a tiny one's time.
    ctypes.CDLL(None).mallopt(_M_MMAP_THRESHOLD, 2**27)
    ctypes.CDLL(None).mallopt(_M_TRIM_THRESHOLD, 2**28)
    Redirection(Path(sys.argv[2])).install()


if __name__ == "__main__":
    serve(_prepare)
