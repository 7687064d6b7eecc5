"""A Model on JAX, compiled by XLA. The worker's environment has already sized its pool."""

from __future__ import annotations

from typing import Any

import jax

from threadbench._builtin.backends.keras_job import KerasJob
from threadbench._runtimes.jax import Jax
from threadbench._workloads.model import Model


class _JaxJob(KerasJob):
    """A Model's job, translated to Keras and run on JAX."""

    name = Jax.name
    version = jax.__version__
    counts = staticmethod(Jax.counts)

    def load(self, inputs: Any, slope: Any) -> None:
        network = self.network

        def infer(weights: Any, state: Any, x: Any) -> Any:
            return network.stateless_call(weights, state, x, training=False)[0]

        def train(weights: Any, state: Any, x: Any) -> Any:
            output, back, moved = jax.vjp(
                lambda own: network.stateless_call(own, state, x, training=True),
                weights,
                has_aux=True,
            )
            # The gradient pass needs the weights too. As results of this one they would be copied.
            saved, self._shape = jax.tree.flatten(back)
            places = {id(weight): at for at, weight in enumerate(weights)}
            self._lent = {
                at: places[id(each)] for at, each in enumerate(saved) if id(each) in places
            }
            return output, moved, [None if id(each) in places else each for each in saved]

        def pull(weights: Any, saved: Any, slope: Any) -> Any:
            whole = [
                weights[self._lent[at]] if at in self._lent else s for at, s in enumerate(saved)
            ]
            return jax.tree.unflatten(self._shape, whole)(slope)[0]

        groups = network.trainable_variables, network.non_trainable_variables
        values = ([each.value for each in group] for group in groups)
        self._arguments = (*values, jax.device_put(inputs))
        self._slope = jax.device_put(slope)
        self._infer, self._train, self._pull = map(jax.jit, (infer, train, pull))

    def infer(self) -> Any:
        return jax.block_until_ready(self._infer(*self._arguments))

    def forward(self) -> object:
        if not self.training:
            return self.infer()
        _, _, saved = jax.block_until_ready(self._train(*self._arguments))
        return lambda: jax.block_until_ready(self._pull(self._arguments[0], saved, self._slope))


def job(model: Model, training: bool) -> KerasJob:
    return _JaxJob(model, training)
