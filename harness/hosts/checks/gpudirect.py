"""Whether a NIC can reach GPU memory."""

from collbench.hosts.host import Fact, Host, Note, Notes
from collbench.hosts.system import read

_PEER_MEMORY = ("sys/module/nvidia_peermem/version", "sys/kernel/mm/memory_peers/nv_mem*/version")


def check(host: Host) -> Notes:
    if not host.rails:
        return
    if host.amd_gpus:
        yield Note("not checked", "only a run shows whether RCCL uses it")
        return
    loaded = any(any(host.system.root.glob(pattern)) for pattern in _PEER_MEMORY)
    driver = read(host.system.path("proc/driver/nvidia/version"))
    yield Fact("peer memory module", "loaded" if loaded else "not loaded", judged=True)
    if loaded:
        yield Note("ok", "a peer memory module is loaded")
    elif driver and "Open Kernel Module" not in driver:
        yield Note("warning", "nvidia-peermem is not loaded, and this driver has no DMA-BUF. Run modprobe on it")
    else:
        yield Note("not checked", "nvidia-peermem is not loaded; only a run shows whether DMA-BUF serves instead")
