"""Finds the edits that may repair an exported model, and compares a patched model with head."""
