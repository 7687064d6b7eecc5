"""``run``: every benchmark of a suite."""
