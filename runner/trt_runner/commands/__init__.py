"""The subcommands that need the model libraries, one a module."""
