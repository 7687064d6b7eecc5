"""TensorFlow, whose two pools are sized as the process starts."""

from __future__ import annotations

import sys
from collections.abc import Collection
from functools import lru_cache

from .._machine import procfs
from .runtime import Runtime, Sizing


class TensorFlow(Runtime):
    """The TensorFlow runtime, which is measured as a backend and sized by variables at start-up."""

    name = distribution = "tensorflow"
    sizing = Sizing.START_UP
    variables = "TF_ENABLE_ONEDNN_OPTS"
    count_variables = {"TF_NUM_INTRAOP_THREADS": "intra_op", "TF_NUM_INTEROP_THREADS": "inter_op"}

    def takes_variables(self, libraries: Collection[str]) -> bool:
        return self.is_among(libraries)

    @staticmethod
    @lru_cache(maxsize=1)
    def counts() -> dict[str, int]:
        """Start TensorFlow on the CPU, and count the threads of its two pools.

        The intra-op pool's threads may have no name.
        """
        tf = sys.modules["tensorflow"]
        tf.config.set_visible_devices([], "GPU")
        before = procfs.thread_names()
        tf.constant(0.0)
        names = [name for thread, name in procfs.thread_names().items() if thread not in before]
        intra = sum(name.startswith("tf_numa") or not name.startswith("tf_") for name in names)
        return {"intra_op": intra, "inter_op": names.count("tf_Compute")}
