"""The thread counts of torch and OpenBLAS in the tests' own process."""

import re

import numpy  # noqa: F401
import scipy.linalg  # noqa: F401
import threadpoolctl
import torch


def blas():
    """Read through threadpoolctl, so that threadbench is not its own witness."""
    found = [each["num_threads"] for each in CONTROLLER.select(internal_api="openblas").info()]
    assert len(found) == 2 and found[0] == found[1]
    return found[0]


def counts():
    mkl = re.search(r"mkl_get_max_threads\(\) : (\d+)", torch.__config__.parallel_info())
    assert not mkl or int(mkl[1]) == torch.get_num_threads()
    return torch.get_num_threads(), blas()


CONTROLLER = threadpoolctl.ThreadpoolController()
STOCK = counts()
