"""A Model on JAX, compiled by XLA. The worker's environment has already sized its pool."""

from __future__ import annotations

from typing import Any

import jax

from threadbench._runtimes.injected._threadbench_probe import threads
from threadbench._workloads.backends.keras_job import KerasJob
from threadbench._workloads.model import Model


class _JaxJob(KerasJob):
    name, version = "jax", jax.__version__

    def load(self, inputs: Any, slope: Any) -> None:
        network = self.network

        def infer(weights: Any, state: Any, x: Any) -> Any:
            return network.stateless_call(weights, state, x, training=False)[0]

        def train(weights: Any, state: Any, x: Any) -> Any:
            return jax.vjp(
                lambda own: network.stateless_call(own, state, x, training=True),
                weights,
                has_aux=True,
            )

        groups = network.trainable_variables, network.non_trainable_variables
        self._arguments = (
            *([each.value for each in group] for group in groups),
            jax.device_put(inputs),
        )
        self._infer, self._train = jax.jit(infer), jax.jit(train)
        self._pull, self._slope = jax.jit(lambda back, slope: back(slope)[0]), jax.device_put(slope)

    def infer(self) -> Any:
        return jax.block_until_ready(self._infer(*self._arguments))

    def forward(self) -> object:
        if not self.training:
            return self.infer()
        _, back, _ = jax.block_until_ready(self._train(*self._arguments))
        return lambda: jax.block_until_ready(self._pull(back, self._slope))

    def pools(self) -> dict[str, int]:
        return {"intra_op": sum("XLAEigen" in name for name in threads().values())}


def job(model: Model, training: bool) -> KerasJob:
    return _JaxJob(model, training)
