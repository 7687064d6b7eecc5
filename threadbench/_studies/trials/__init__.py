"""The runners of a search's trials: one for functions, one for commands, and one for steps."""
