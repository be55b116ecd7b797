"""Turns repositories and commits into trees of files, and runs nothing that a tree controls."""
