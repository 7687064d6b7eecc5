"""Scoped limits on thread pools, with one small adapter for each runtime."""
