"""A first config, from a run of the repository's export and the models that it holds."""
