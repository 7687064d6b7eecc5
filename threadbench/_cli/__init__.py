"""The command: one small file for each subcommand. Heavy imports wait until one runs."""
