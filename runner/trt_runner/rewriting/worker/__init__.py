"""Runs in a worker. Nothing imports ``draft``, and so onnxscript, until a rule is needed."""
