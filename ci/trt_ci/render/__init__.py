"""All that a person reads: comment, check run, review, terminal, JUnit and the report page."""
