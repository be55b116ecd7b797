"""The part of a repair that parses source or runs models."""
