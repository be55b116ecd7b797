"""Brings what GitHub shows in line with the rows. Every step is safe to repeat."""
