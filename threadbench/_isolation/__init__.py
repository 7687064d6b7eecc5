"""Keeping a measured program from harming the user's files, and from leaving anything behind."""
