"""The stand-ins on which the GPU checks are rehearsed. Installed by importing it."""

import types

import pynvml

import support.simulated_deepep  # noqa: F401

# The recording has a handle only for a GPU that is not there, and holds a structure as a dict.
pynvml.nvmlDeviceGetHandleByIndex = str
pynvml.nvmlDeviceGetPciInfo = lambda handle, recorded=pynvml.nvmlDeviceGetPciInfo: types.SimpleNamespace(
    **recorded(handle)
)
