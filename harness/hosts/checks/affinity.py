"""How far each GPU is from its closest NIC."""

from collbench.hosts.host import Host, Note, Notes


def check(host: Host) -> Notes:
    for gpu, rails in host.rails_of.items():
        if not rails:
            continue
        own, nic = gpu.pci, rails[0].pci
        if own and nic and own.shared_bridges(nic):
            yield Note("ok", "shares a PCIe switch with a NIC", gpu)
        elif not own or not nic or None in (own.numa_node, nic.numa_node):
            yield Note("not checked", "sysfs does not show its NUMA node, or the NIC's", gpu)
        elif own.numa_node == nic.numa_node:
            yield Note("ok", "shares a NUMA node with a NIC", gpu)
        else:
            tool = "lstopo" if host.amd_gpus else "nvidia-smi topo -m"
            yield Note("warning", f"no working NIC on its NUMA node. See {tool}", gpu)
