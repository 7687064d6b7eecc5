"""What to measure next: one module for each command, and the public Result."""
