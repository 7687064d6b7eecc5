"""The runners of a search's trials, for functions, commands, services and a program's steps."""
