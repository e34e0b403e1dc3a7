"""The stand-ins on which the GPU checks are rehearsed. Installed by importing it."""

import pynvml

import support.simulated_deepep  # noqa: F401

# The recording holds only the answer for a GPU that is not there.
pynvml.nvmlDeviceGetHandleByIndex = str
