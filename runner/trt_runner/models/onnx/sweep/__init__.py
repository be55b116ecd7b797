"""Propagates shapes and shape values through an ONNX graph, for all of a profile's sizes at once.

``propagation`` walks the graph. The rest are the operators' rules, as ONNX Runtime has them.
"""
