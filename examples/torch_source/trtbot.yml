models:
  volume:
    path: volume.onnx
    dims:
      batch: [1, 4, 8]
