"""Whether each GPU has joined its NVSwitch fabric, and which clique of which cluster."""

from collections import defaultdict
from uuid import UUID

import pynvml

from collbench.hosts.gpu_readings import JOINING
from collbench.hosts.gpus import Driver
from collbench.hosts.host import Fact, Note, Notes, variety


def check_gpus(driver: Driver) -> Notes:
    cliques = defaultdict(set)
    for gpu in driver.gpus:
        fabric = gpu.fabric
        if fabric["state"] == pynvml.NVML_GPU_FABRIC_STATE_NOT_SUPPORTED:
            continue
        if fabric["state"] in JOINING:  # as after a boot or a reset
            yield Note("warning", "has not joined the NVLink fabric yet. If this lasts, check the fabric manager", gpu)
        elif status := fabric["status"]:
            yield Note("fault", f"failed to join the NVLink fabric (status {status}). Check the fabric manager", gpu)
        elif fabric["degraded"]:
            yield Note("fault", "the fabric reports degraded bandwidth. Check its NVLinks and the switch trays", gpu)
        elif fabric["cluster"]:
            cluster = UUID(fabric["cluster"])
            cliques[cluster].add(fabric["clique"])
            yield Note("ok", f"in clique {fabric['clique']} of cluster {cluster}", gpu)
        else:
            yield Note("ok", "joined to this host's NVSwitches", gpu)
    if sum(map(len, cliques.values())) > 1:
        yield Note("warning", "the GPUs are in different cliques, with no NVLink between. Check the NVLink partitions")
    for cluster, numbers in cliques.items():
        yield Fact(f"clique in NVLink cluster {cluster}", variety(numbers), judged=True)
