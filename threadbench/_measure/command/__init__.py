"""Measuring a command, each call being a whole run of it."""
