"""Measuring a function, in worker processes that wait between their turns."""
