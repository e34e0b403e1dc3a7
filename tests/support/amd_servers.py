"""A server of AMD GPUs. The real amdsmi package reads it, through a stand-in for its C library."""

import ctypes
import sys
import warnings
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from unittest import mock

from support.servers import Server


@cache
def _amdsmi():
    with mock.patch("ctypes.CDLL"), mock.patch.dict(sys.modules), warnings.catch_warnings(action="ignore"):
        import amdsmi
    return amdsmi


@dataclass
class Instinct:
    folder: Path
    links: str = "XUUUUUUU"
    uncorrectable: int = 0
    ecc_blocks: int = 0x7F
    bad_pages: list[str] = field(default_factory=list)
    throttled_by: str | None = None
    hidden: bool = False


def amd_server(root, patch):
    server = Server(root)
    for index in range(4):
        switch = server.switch()
        folder = server.function(server.function(switch), 0, "0x1002", "0x74a1")
        for name, text in {"class": "0x120000", "unique_id": f"{index + 1:016x}", "local_cpulist": "0-3,8"}.items():
            server.write(folder / name, text)
        server.link(f"sys/bus/pci/drivers/amdgpu/{folder.name}", folder)
        server.add_nic(server.function(switch))
        server.gpus.append(Instinct(folder))
    server.write("proc/sys/kernel/numa_balancing", 0)
    server.write("proc/cmdline", "root=/dev/sda1 iommu=pt")
    patch.setitem(sys.modules, "amdsmi", _amdsmi())
    _answer(_amdsmi().amdsmi_wrapper, server.gpus, patch)
    return server


def _answer(wrapper, gpus, patch):
    def handles(count, array, numbers):
        count._obj.value = len(numbers)
        for place, number in enumerate(numbers if array else ()):
            array[place] = number

    def shown():
        return [number for number, gpu in enumerate(gpus, 1) if not gpu.hidden][::-1]  # its order is its own

    def bdf(gpu, out):
        out._obj.struct_amdsmi_bdf_t.bus_number = int(gpu.folder.name.split(":")[1], 16)

    def link_status(gpu, out):
        codes = {"U": "UP", "D": "DOWN", "X": "DISABLE"}
        out._obj.total_links = len(gpu.links)
        out._obj.status[:] = [getattr(wrapper, f"AMDSMI_XGMI_LINK_{codes[each]}") for each in gpu.links]

    def bad_pages(gpu, count, array):
        count._obj.value = len(gpu.bad_pages)
        for page, state in zip(array or (), gpu.bad_pages, strict=False):
            page.status = getattr(wrapper, f"AMDSMI_MEM_PAGE_STATUS_{state}")

    def violations(gpu, out):
        if gpu.throttled_by:
            setattr(out._obj, gpu.throttled_by, 1)

    of_a_gpu = {
        "gpu_device_bdf": bdf,
        "gpu_xgmi_link_status": link_status,
        "gpu_bad_page_info": bad_pages,
        "violation_status": violations,
        "gpu_asic_info": lambda gpu, out: setattr(out._obj, "market_name", b"AMD Instinct MI300X"),
        "gpu_driver_info": lambda gpu, out: setattr(out._obj, "driver_version", b"6.14.14"),
        "gpu_total_ecc_count": lambda gpu, out: setattr(out._obj, "uncorrectable_count", gpu.uncorrectable),
        "gpu_ecc_enabled": lambda gpu, out: setattr(out._obj, "value", gpu.ecc_blocks),
        "gpu_compute_partition": lambda gpu, out, length: ctypes.memmove(out, b"SPX", 3) and None,
        "gpu_memory_partition": lambda *_: wrapper.AMDSMI_STATUS_NOT_SUPPORTED,
        "gpu_vbios_info": lambda *_: wrapper.AMDSMI_STATUS_NO_PERM,
    }
    for name, call in of_a_gpu.items():
        patch.setattr(
            wrapper, f"amdsmi_get_{name}", lambda handle, *rest, call=call: call(gpus[handle.value - 1], *rest) or 0
        )
    patch.setattr(wrapper, "amdsmi_init", lambda flags: 0)
    patch.setattr(wrapper, "amdsmi_get_socket_handles", lambda count, array: handles(count, array, [1]) or 0)
    patch.setattr(wrapper, "amdsmi_get_processor_handles", lambda _, count, array: handles(count, array, shown()) or 0)
