"""The `allocwatch` command, one file for each subcommand."""
