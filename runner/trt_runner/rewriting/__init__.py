"""Rewrites an ONNX graph until TensorRT builds it, and compares it with the original."""
