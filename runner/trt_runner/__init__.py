"""Does the work of a check: backends, suites, worker processes, sandbox and job agent."""
