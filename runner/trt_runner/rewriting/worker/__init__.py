"""Runs in a worker. Only ``draft``, ``site``, ``rule`` and ``rules`` import onnxscript."""
