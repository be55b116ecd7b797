"""Measures trtbot's own cost, each figure as a ratio in one run."""
