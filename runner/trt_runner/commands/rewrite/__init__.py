"""``trtbot rewrite``: makes a model build, and writes it only if its answers stay the same."""
