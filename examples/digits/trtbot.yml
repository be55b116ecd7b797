models:
  digits:
    path: digits.onnx
    dims:
      batch: [1, 32, 256]
    precisions: [fp32, fp16, int8]
    dataset: {path: eval.npz, labels: labels, metric: top1, max_drop: 0.01}
