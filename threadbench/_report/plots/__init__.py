"""Curves and maps, as pictures and in characters."""
