models:
  ranker:
    path: models/ranker.onnx
    export: python export.py
    dims:
      batch: [1, 4, 8]
      seq: [1, 32, 128]
