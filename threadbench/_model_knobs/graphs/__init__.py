"""The graph tier: fusion and channels-last, on the values that stay inside a captured graph."""
