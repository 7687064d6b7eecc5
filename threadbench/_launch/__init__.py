"""Starting a program under settings, and the part of this package that runs inside it."""
