"""Single operators as workloads, forward and backward."""
