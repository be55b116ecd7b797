"""The steps of the contract suite."""
