"""What to measure next: one folder for each command."""
