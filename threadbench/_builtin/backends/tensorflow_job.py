"""A Model as a TensorFlow graph. The worker's environment has already sized its pools."""

from __future__ import annotations

from typing import Any

import tensorflow as tf

from threadbench._builtin.backends.keras_job import KerasJob
from threadbench._runtimes.tensorflow import TensorFlow
from threadbench._workloads.model import Model


class _TensorflowJob(KerasJob):
    """A Model's job, translated to Keras and run on TensorFlow."""

    name = TensorFlow.name
    version = tf.__version__
    counts = staticmethod(TensorFlow.counts)

    def load(self, inputs: Any, slope: Any) -> None:
        self._inputs = tf.constant(inputs)
        self._slope = tf.constant(slope)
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


def job(model: Model, training: bool) -> KerasJob:
    TensorFlow.counts()  # before anything else starts it
    return _TensorflowJob(model, training)
