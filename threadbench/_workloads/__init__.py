"""What can be measured: built-in models, and users' functions and commands."""
