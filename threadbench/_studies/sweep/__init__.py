"""``sweep``: planned in ``plan``, then run in ``run``."""
