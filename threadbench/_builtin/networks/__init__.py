"""torch modules, written from their published architectures."""
