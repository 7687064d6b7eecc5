"""Models as workloads: a network with its inputs, loss and parameters. torch loads on first use."""

DTYPES = ("float32", "bfloat16", "float16")
