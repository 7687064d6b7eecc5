"""A Model as a TensorFlow graph. The worker's environment has already sized its pools."""

from __future__ import annotations

from functools import cache
from typing import Any

import tensorflow as tf

from threadbench._runtimes.injected._threadbench_probe import threads
from threadbench._workloads.backends.keras_job import KerasJob
from threadbench._workloads.model import Model


@cache
def _pools() -> dict[str, int]:
    """Start the runtime, and count its threads. Those of the intra-op pool may have no name."""
    tf.config.set_visible_devices([], "GPU")
    before = threads()
    tf.constant(0.0)
    names = [name for thread, name in threads().items() if thread not in before]
    intra = sum(name.startswith("tf_numa") or not name.startswith("tf_") for name in names)
    return {"intra_op": intra, "inter_op": names.count("tf_Compute")}


class _TensorflowJob(KerasJob):
    name, version = "tensorflow", tf.__version__

    def load(self, inputs: Any, slope: Any) -> None:
        self._inputs, self._slope = tf.constant(inputs), tf.constant(slope)
        self._infer = tf.function(lambda x: self.network(x, training=False), autograph=False)
        self._train = tf.function(lambda x: self.network(x, training=True), autograph=False)

    def infer(self) -> Any:
        return self._infer(self._inputs)

    def forward(self) -> object:
        if not self.training:
            return self.infer()
        with tf.GradientTape() as tape:
            output = self._train(self._inputs)
        return lambda: tape.gradient(output, self.network.trainable_variables, self._slope)

    def pools(self) -> dict[str, int]:
        return _pools()


def job(model: Model, training: bool) -> KerasJob:
    _pools()
    return _TensorflowJob(model, training)
