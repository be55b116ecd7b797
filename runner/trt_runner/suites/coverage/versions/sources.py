"""Names the file that a rule comes from, with the releases at which it was read."""

CHANGELOG = "TensorRT's CHANGELOG.md at 11.1"


def importers(releases: str) -> str:
    return _parser_file("builtin_op_importers.cpp", "onnxOpImporters.cpp", releases)


def utils(releases: str) -> str:
    return _parser_file("onnx2trt_utils.cpp", "importerUtils.cpp", releases)


def checkers(releases: str) -> str:
    return _parser_file("builtin_op_importers.cpp", "onnxOpCheckers.cpp", releases)


def header(releases: str) -> str:
    return f"TensorRT's include/NvInfer.h at {releases}"


def _parser_file(in_eight: str, from_ten: str, releases: str) -> str:
    """Names a file of the parser, whose files were renamed in 10.0."""
    names = [in_eight] * releases.startswith("8.") + [from_ten] * ("10." in releases)
    return f"onnx-tensorrt's {' and '.join(names)} at {releases}"
