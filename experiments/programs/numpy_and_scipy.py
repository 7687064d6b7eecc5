"""A Kalman filter's covariance: the products are NumPy's, and the solve is SciPy's."""

import numpy as np
import scipy.linalg

STATES = 220
rng = np.random.default_rng(1)
motion, sensor = rng.normal(0, 0.9 / STATES**0.5, (2, STATES, STATES))
covariance = noise = np.eye(STATES)

for _ in range(300):
    predicted = motion @ covariance @ motion.T + noise
    seen = sensor @ predicted
    gain = scipy.linalg.solve(seen @ sensor.T + noise, seen, assume_a="pos")
    covariance = predicted - seen.T @ gain
print(f"trace {covariance.trace():.3f}")
