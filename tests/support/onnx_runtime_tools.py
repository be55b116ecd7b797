"""Files as ONNX Runtime's own quantizer and optimizers write them."""

import onnx
import onnxruntime
from onnxruntime import quantization

FOR_TENSORRT = {"ActivationSymmetric": True, "QuantizeBias": False}


class _Reader(quantization.CalibrationDataReader):
    def __init__(self, feeds):
        self._feeds = iter(feeds)

    def get_next(self):
        return next(self._feeds, None)


def _through_files(folder, model, write):
    source, result = folder / "source.onnx", folder / "result.onnx"
    onnx.save(model, source)
    write(source, result)
    return onnx.load(result)


def quantize_static(folder, model, feeds, **options):
    def write(source, result):
        quantization.quantize_static(source, result, _Reader(feeds), **options)

    return _through_files(folder, model, write)


def quantize_dynamic(folder, model):
    return _through_files(folder, model, quantization.quantize_dynamic)


def saved_by_session(folder, model, level):
    def write(source, result):
        options = onnxruntime.SessionOptions()
        options.graph_optimization_level = getattr(onnxruntime.GraphOptimizationLevel, level)
        options.optimized_model_filepath, options.log_severity_level = str(result), 3
        onnxruntime.InferenceSession(source, options, ["CPUExecutionProvider"])

    return _through_files(folder, model, write)
