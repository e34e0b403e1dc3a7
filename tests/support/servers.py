"""Stand-ins for servers: sysfs trees as the kernel lays them out, tools that print as the real ones do, and NVML."""

import ctypes
import shlex
import struct
from collections import defaultdict
from itertools import count
from types import SimpleNamespace

import pynvml

from collbench.backends.discovery import DeviceProbe
from collbench.hosts.inspection import inspect_host, read_host
from collbench.runtime.probe import RankProbe
from collbench.runtime.protocol import decode_from_supervisor, encode
from support.recorded_nvml import install_nvml
from support.records import handshake

_LINK = {"link_width": 16, "link_speed": "32.0 GT/s PCIe"}
_PER_GPU = (
    "GetTotalEccErrors",
    "GetRemappedRows",
    "GetEccMode",
    "GetCurrentClocksEventReasons",
    "GetMigMode",
    "GetPerformanceState",
)


class Server:
    def __init__(self, root):
        self.root = root
        self.gpus, self.ports, self.driver = [], {}, 580
        self._buses, self._answers = count(1), defaultdict(dict)
        self.write("proc/self/limits", "Max locked memory         unlimited            unlimited            bytes")

    def write(self, path, text):
        (self.root / path).parent.mkdir(parents=True, exist_ok=True)
        (self.root / path).write_text(f"{text}\n")

    def link(self, path, target):
        (self.root / path).parent.mkdir(parents=True, exist_ok=True)
        (self.root / path).symlink_to(target)

    def function(self, parent, numa=0, vendor="0x1000", device="0xc030"):
        """A PCI function below a bridge, or on a root bus of its own."""
        bus = next(self._buses)
        folder = (parent or self.root / f"sys/devices/pci0000:{bus:02x}") / f"0000:{bus:02x}:00.0"
        links = {f"{which}_{name}": value for name, value in _LINK.items() for which in ("current", "max")}
        for name, value in {"vendor": vendor, "device": device, "numa_node": numa, **links}.items():
            self.write(folder / name, value)
        self.link(f"sys/bus/pci/devices/{folder.name}", folder)
        return folder

    def switch(self, numa=0):
        """A switch's upstream port, below a root port."""
        return self.function(self.function(None, numa), numa)

    def add_gpu(self, slot, numa=0):
        folder = self.function(slot, numa, "0x10de", "0x2335")
        self.gpus.append(SimpleNamespace(folder=folder, uuid=f"GPU-{len(self.gpus)}", nvlinks=18, fabric={}, nvml={}))
        self.write(f"proc/driver/nvidia/gpus/{folder.name}/information", "Model: NVIDIA H200")
        self.link(f"sys/bus/pci/drivers/nvidia/{folder.name}", folder)

    def add_nic(self, slot, numa=0, gbit=400, layer="InfiniBand", model="0x1021"):
        name, interface = f"mlx5_{len(self.ports)}", f"net{len(self.ports)}"
        folder = self.function(slot, numa, "0x15b3", model)
        device, net = folder / "infiniband" / name, folder / "net" / interface
        port = self.ports[name] = device / "ports/1"
        files = {
            device / "fw_ver": "28.39.1002",
            device / "board_id": "MT_0000000838",
            port / "link_layer": layer,
            port / "counters/symbol_error": 0,
            port / "counters/link_downed": 2,
            port / "counters/port_xmit_wait": 500,
            port / "hw_counters/packet_seq_err": 0,
            net / "operstate": "up",
            net / "dev_port": 0,
            net / "mtu": 4200,
        }
        if layer == "Ethernet":
            files[port / "gid_attrs/ndevs/0"] = interface
            files |= {net / f"ecn/roce_{role}/enable/{n}": 1 for role in ("np", "rp") for n in range(8)}
        for path, value in files.items():
            self.write(path, value)
        self.set_port(name, f"{gbit} Gb/sec (4X NDR)")
        for kind, each in (("infiniband", device), ("net", net)):
            self.link(each / "device", folder)
            self.link(f"sys/class/{kind}/{each.name}", each)

    def set_port(self, name, rate="10 Gb/sec (4X SDR)", state="4: ACTIVE"):
        self.write(self.ports[name] / "rate", rate)
        self.write(self.ports[name] / "state", state)

    def unplug(self, *names):
        for name in names:
            self.set_port(name, state="1: DOWN")

    def answer(self, command, text):
        """The first answer whose shell pattern matches the arguments is printed; with none, the tool fails."""
        tool, _, arguments = command.partition(" ")
        self._answers[tool] = {arguments.replace(" ", r"\ "): text} | {
            pattern: old for pattern, old in self._answers[tool].items() if pattern != arguments.replace(" ", r"\ ")
        }
        cases = (f"{pattern}) printf '%s\\n' {shlex.quote(text)};;" for pattern, text in self._answers[tool].items())
        self.script(tool, "\n".join(['case "$*" in', *cases, "*) exit 1;;", "esac"]))

    def script(self, tool, body):
        self.write(f"usr/sbin/{tool}", f"#!/bin/sh\n{body}")
        (self.root / "usr/sbin" / tool).chmod(0o755)

    def inspect(self, patch):
        self.install_nvml(patch, self.gpus)
        return inspect_host(self.root)

    def probes(self, patch, tasks):
        """What each of srun's tasks sends to rank 0, given the GPUs that its cgroup lets it open."""
        for local_rank, indices in enumerate(tasks):
            self.install_nvml(patch, [self.gpus[index] for index in indices])
            probe = RankProbe("gloo", DeviceProbe(), host=read_host(self.root, first=not local_rank))
            yield decode_from_supervisor(encode(handshake(local_rank, len(tasks), probe=probe))).probe

    def install_nvml(self, patch, gpus):
        """NVML answers as the recorded H200 did, but for each GPU's place and for what a test has changed."""
        install_nvml(patch)

        def own(name, recorded):
            return lambda gpu, *arguments: gpu.nvml[name] if name in gpu.nvml else recorded(gpu, *arguments)

        def handle(index):
            if error := gpus[index].nvml.get("error"):
                raise pynvml.NVMLError(error)
            return gpus[index]

        def nvlink_state(gpu, link):
            if link >= 18:
                raise pynvml.NVMLError(pynvml.NVML_ERROR_INVALID_ARGUMENT)
            return int(link < gpu.nvlinks)

        # The library writes the structures of nvml.h, whatever its caller believes them to be.
        def fabric(gpu, reference, tail=b"", offset=0):
            fields = (gpu.fabric.get(name, 0) for name in ("status", "cliqueId", "state"))
            written = struct.pack("16sIIB3x", bytes(gpu.fabric.get("clusterUuid", ())), *fields) + tail
            ctypes.memmove(ctypes.addressof(reference._obj) + offset, written, len(written))

        def fabric_v2(gpu, reference):
            if self.driver <= 535:
                raise pynvml.NVMLError(pynvml.NVML_ERROR_FUNCTION_NOT_FOUND)
            if reference._obj.version != ctypes.sizeof(reference._obj) | 2 << 24:
                raise pynvml.NVMLError(pynvml.NVML_ERROR_ARGUMENT_VERSION_MISMATCH)
            fabric(gpu, reference, struct.pack("I", gpu.fabric.get("healthMask", 0)), offset=4)

        answers = {name: own(name, getattr(pynvml, f"nvmlDevice{name}")) for name in _PER_GPU} | {
            "GetCount": lambda: len(gpus),
            "GetHandleByIndex": handle,
            "GetUUID": lambda gpu: gpu.uuid,
            "GetPciInfo": lambda gpu: pynvml.nvmlPciInfo_t(bus=int(gpu.folder.name[5:7], 16)),
            "GetNvLinkState": nvlink_state,
            "GetGpuFabricInfo": fabric,
            "GetGpuFabricInfoV": fabric_v2,
        }
        for name, function in answers.items():
            patch(pynvml, f"nvmlDevice{name}", function)


def gpu_server(root, switches=8, gpus_each=1, layer="InfiniBand"):
    """A NIC for each GPU under PCIe switches, mlx5_0 on; then a slower storage NIC on each of the two CPUs."""
    server = Server(root)
    for place in range(switches):
        numa = 2 * place // switches
        switch = server.switch(numa)
        for _ in range(gpus_each):
            server.add_gpu(server.function(switch, numa), numa)
            server.add_nic(server.function(switch, numa), numa, layer=layer)
    for numa in range(2):
        server.add_nic(server.function(None, numa), numa, gbit=200)
    server.write("sys/module/nvidia_peermem/version", "580.178.04")
    return server


def npu_table(healths, chips_each=1):
    """What `npu-smi info` prints."""
    lines = [
        "| npu-smi 25.2.1                   Version: 25.2.1                                               |",
        "| NPU   Name                | Health        | Power(W)    Temp(C)           Hugepages-Usage(page)|",
        "| Chip  Phy-ID              | Bus-Id        | AICore(%)   Memory-Usage(MB)  HBM-Usage(MB)        |",
    ]
    for number, health in enumerate(healths):
        card, chip = divmod(number, chips_each)
        physical = number if chips_each > 1 else ""
        lines += [
            "+===========================+===============+====================================================+",
            f"| {card:<5} 910B2               | {health:<13} | 97.1        40                0    / 0             |",
            f"| {chip:<5} {physical:<19} | 0000:C{number}:00.0  | 0           0    / 0          3332 / 65536         |",
        ]
    lines += [
        "| NPU     Chip              | Process id    | Process name             | Process memory(MB)      |",
        "| 0       0                 | 1712733       | python                   | 120                     |",
        "| 1       0                 | 1712734       | python                   | 120                     |",
    ]
    return "\n".join(lines)
