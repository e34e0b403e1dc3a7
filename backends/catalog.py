"""The communication libraries and the MoE dispatchers. Nothing here loads torch or touches a device."""

import math

from collbench.backends.base import Backend
from collbench.backends.discovery import DeviceProbe
from collbench.backends.dispatcher_spec import DispatcherSpec
from collbench.core.plugins import exported

AUTO = "auto"


def _auto_place(backend: Backend) -> float:
    return math.inf if backend.auto_place is None else backend.auto_place


_BACKENDS: list[Backend] = [each for listed in exported("collbench.backends", "BACKENDS") for each in listed]
BACKENDS = {backend.name: backend for backend in sorted(_BACKENDS, key=_auto_place)}
DISPATCHERS: dict[str, DispatcherSpec] = {
    each.name: each for listed in exported("collbench.backends", "DISPATCHERS") for each in listed
}


def probe_devices(asked: str) -> tuple[Backend, DeviceProbe]:
    """A device that is present but unusable is a problem to report, and no reason to take the next backend."""
    for backend in [BACKENDS[asked]] if asked != AUTO else BACKENDS.values():
        if (found := backend.probe()).devices or backend.is_present():
            break
    return backend, found
