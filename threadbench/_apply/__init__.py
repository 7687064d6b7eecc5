"""Putting settings to use: ``exec``, ``use`` and ``autotune``."""
