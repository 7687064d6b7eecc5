"""Settings for a stretch of a running program: limit, share and the parallel helpers."""
