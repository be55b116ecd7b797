"""What a config asks of a repository, and where one config asks less than another."""
