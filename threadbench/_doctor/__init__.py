"""Watching a program or a set-up, and naming what slows it."""
