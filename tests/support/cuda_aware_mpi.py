"""Lets MPI take the simulated GPU's memory, which is the host's. Installed by importing it."""

import support.simulated_gpu  # noqa: F401
from collbench.backends.base import Backend


def load(self, real=Backend.load):
    library = real(self)
    from collbench.backends.mpi import adapter as mpi

    mpi.is_cuda_aware = lambda: True
    return library


Backend.load = load
