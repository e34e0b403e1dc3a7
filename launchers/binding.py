"""Binds a worker to its device's CPUs."""

import os
from collections.abc import Set


def bind_cpus(near_device: Set[int]) -> str | None:
    """Returns who bound this process: "launcher", "collbench" or nobody."""
    given = os.sched_getaffinity(0)
    allowed = _unbind()
    if given < allowed:  # the launcher's choice
        os.sched_setaffinity(0, given)
        return "launcher"
    if not allowed & near_device:
        return None
    os.sched_setaffinity(0, allowed & near_device)
    return "collbench"


def make_room_for(ranks: int) -> None:
    """mpirun binds a process to one core, which all the ranks that it starts would share."""
    if len(os.sched_getaffinity(0)) < 2 * ranks:  # each has a thread that calls, and one that moves data
        _unbind()


def _unbind() -> set[int]:
    """Asking for every CPU shows what the cgroup allows."""
    os.sched_setaffinity(0, range(os.sysconf("SC_NPROCESSORS_CONF")))
    return os.sched_getaffinity(0)
