"""Servers of the shapes that are sold and rented, with the ports that are no rails."""

from support.servers import Server, gpu_server

DPU, EFA = "0xa2dc", "0xefa1"


def newest(server):
    return list(server.ports)[-1]


def function_of(server, name):
    return server.ports[name].parents[3]


def add_beside(server, gpu, **nic):
    """A NIC under the switch of a GPU."""
    folder = server.gpus[gpu].folder
    numa = int((folder / "numa_node").read_text())
    server.add_nic(server.function(folder.parent.parent, numa), numa, **nic)
    return newest(server)


def add_virtual_function(server, of):
    server.add_nic(function_of(server, of).parent, model="0x101e")
    server.link(function_of(server, newest(server)) / "physfn", function_of(server, of))
    return newest(server)


def add_efa(server, slot, numa, gbit):
    server.add_nic(slot, numa, gbit, "Unspecified", EFA)
    server.write(function_of(server, newest(server)) / "vendor", "0x1d0f")


def bond(server, name, mode="802.3ad 4", second="up", mbit=200_000):
    """Makes a RoCE port the first of its card's two, bonded by the card. sysfs still states one port's rate."""
    first, master = function_of(server, name), f"bond{name.removeprefix('mlx5_')}"
    members = {f"net{name.removeprefix('mlx5_')}": (first, "up"), f"{master}p1": (first.with_suffix(".1"), second)}
    for interface, (function, state) in members.items():
        server.write(function / "net" / interface / "operstate", state)
        server.write(function / "net" / interface / "speed", mbit if state == "up" else -1)
    server.link(f"sys/class/net/{master}p1", first.with_suffix(".1") / "net" / f"{master}p1")
    server.link(f"sys/class/net/{master}p1/device", first.with_suffix(".1"))
    for file, text in {"bonding/mode": mode, "bonding/slaves": " ".join(members), "operstate": "up"}.items():
        server.write(f"sys/class/net/{master}/{file}", text)
    server.write(server.ports[name] / "gid_attrs/ndevs/0", master)
    server.set_port(name, f"{mbit // 1000} Gb/sec (4X HDR)")


def switched(root, switches, gpus_each, nics_each, gbit=400, efa=False):
    server = Server(root)
    for place in range(switches):
        numa = 2 * place // switches
        switch = server.switch(numa)
        for _ in range(gpus_each):
            server.add_gpu(server.function(switch, numa), numa)
        for _ in range(nics_each):
            slot = server.function(switch, numa)
            add_efa(server, slot, numa, gbit) if efa else server.add_nic(slot, numa, gbit)
    return server


def virtual_machine(root, gpus, nics, gbit, efa=False):
    """No switch shows. `gpus` and `nics` give each device's NUMA node."""
    server = Server(root)
    for numa in gpus:
        server.add_gpu(None, numa)
    for numa in nics:
        add_efa(server, None, numa, gbit) if efa else server.add_nic(None, numa, gbit, model="0x101e")
    return server


def azure(root, gpus, nics, gbit):
    """Its Ethernet port is an RDMA device too."""
    server = virtual_machine(root, gpus, nics, gbit)
    server.add_nic(None, 0, 100, "Ethernet", "0x101a")
    return server


def azure_h100(root):
    """Only the site's NCCL_TOPO_FILE shows which NIC is beside which GPU."""
    server = azure(root, [0] * 4 + [1] * 4, [0] * 4 + [1] * 4, 400)
    switch = '<pci busid="ffff:ff:0{}.0"><pci busid="{}"/><pci busid="{}"/></pci>'
    switches = "".join(
        switch.format(n, gpu.folder.name, function_of(server, nic).name)
        for n, (gpu, nic) in enumerate(zip(server.gpus, server.ports, strict=False))
    )
    server.write("opt/topo.xml", f"<system><cpu>{switches}</cpu></system>")
    server.write("etc/nccl.conf", "NCCL_TOPO_FILE=/opt/topo.xml")
    return server


def bonded(root):
    server = gpu_server(root, layer="Ethernet")
    for n in range(8):
        bond(server, f"mlx5_{n}")
    return server
