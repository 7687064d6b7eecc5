"""Models, written from their published architectures, with seeded random weights."""
