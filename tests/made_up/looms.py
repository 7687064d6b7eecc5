"""A made-up library with a thread pool and a gear, which weaves fast in just one way."""

import os

import clocks

threads = int(os.environ.get("LOOMS_THREADS", "4"))
gear = "low"


def weave():
    clocks.spend(4 * (1 if threads == 1 else 3) * (1 if gear == "high" else 3))
