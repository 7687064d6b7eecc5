"""A Model's forward pass on ONNX Runtime."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator

from threadbench._builtin.backends.onnx_session import Exported
from threadbench._builtin.backends.served import BackendJob
from threadbench._runtimes.reading import PoolInfo, Reading
from threadbench._settings.settings import Settings
from threadbench._workloads.device import Device
from threadbench._workloads.model import Model


class _OnnxJob(BackendJob):
    """A Model's job on ONNX Runtime, with one export and a session for each choice of settings."""

    def __init__(self, model: Model) -> None:
        super().__init__(model, training=False)
        self._exported = Exported(model.module, model.inputs)

    @contextlib.contextmanager
    def prepared(self, settings: Settings, device: Device) -> Iterator[None]:
        self._session = self._exported.session(settings, device.name)
        try:
            yield
        finally:
            del self._session

    def forward(self) -> object:
        return self._session.run(self._exported.inputs)

    def observe(self) -> list[Reading]:
        return self._session.observe()

    def pools(self) -> list[PoolInfo]:
        return self._session.pools()


def job(model: Model, training: bool) -> BackendJob:
    return _OnnxJob(model)
