"""The measuring engine: worker processes that take turns, and plans for time and memory."""
