"""Settings for a block of code in a running program: limit, share and the parallel helpers."""
