"""What a target is: a function, a workload, a Model or a command."""
