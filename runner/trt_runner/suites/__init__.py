"""The suites. Each plans its steps and judges them, and loads no model library itself."""
