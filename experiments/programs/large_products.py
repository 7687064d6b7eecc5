"""Steps a large Markov chain by squaring it. One pool does all the work, so stock suits it."""

import numpy as np

chain = np.random.default_rng(1).random((2400, 2400), dtype=np.float32)
for _ in range(10):
    chain /= chain.sum(axis=1, keepdims=True)
    chain = chain @ chain
print(f"likeliest state {chain[0].argmax()}")
