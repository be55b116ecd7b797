"""What changed in the graph, as a reviewer should read it."""
