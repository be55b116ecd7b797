"""The subcommands of the bot, one a module."""
