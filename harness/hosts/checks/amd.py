"""The health of AMD GPUs, and the kernel's settings of which RCCL warns."""

from statistics import median_low

from collbench.hosts.amd_gpus import AmdGpu
from collbench.hosts.host import Fact, Host, Note, Notes, variety
from collbench.hosts.system import read

_PENDING, _UNRESERVABLE = 1, 2  # the states of a bad page
# The power cap, active_ppt_pwr, is normal.
_HEAT = ("active_prochot_thrm", "active_socket_thrm", "active_vr_thrm", "active_hbm_thrm")
_FACTS = {
    "amdgpu driver": ("gpu_driver_info", "driver_version"),
    "GPU model": ("gpu_asic_info", "market_name"),
    "GPU VBIOS": ("gpu_vbios_info", "part_number"),
    "compute partition": ("gpu_compute_partition",),
    "memory partition": ("gpu_memory_partition",),
}


def check_driver(host: Host) -> Notes:
    if not host.amd_gpus:
        return
    for gpu in host.amd_gpus:
        if why := host.amdsmi.why_unread(gpu):
            yield Note("not checked", why, gpu)
        else:
            yield Note("ok", host.amdsmi.ask(gpu, *_FACTS["GPU model"]) or "answers", gpu)
    for name, question in _FACTS.items():
        yield Fact(name, variety(host.amdsmi.ask(gpu, *question) for gpu in host.amd_gpus))
    yield Fact("GPU count", str(len(host.amd_gpus)))


def check_ecc(host: Host) -> Notes:
    for gpu in host.amd_gpus:
        counts, pages = host.amdsmi.ask(gpu, "gpu_total_ecc_count"), host.amdsmi.ask(gpu, "gpu_bad_page_info")
        states, guarded = {page["status"] for page in pages or ()}, host.amdsmi.ask(gpu, "gpu_ecc_enabled")
        if _UNRESERVABLE in states:
            yield Note("fault", "a bad memory page could not be retired. Replace the GPU", gpu)
        elif counts and (errors := counts["uncorrectable_count"]):
            yield Note("fault", f"uncorrectable ECC errors: {errors}. See amd-smi metric --ecc", gpu)
        elif _PENDING in states or (counts and counts.get("deferred_count")):
            yield Note("warning", "bad memory waits to be set aside. Reset the GPU", gpu)
        elif guarded == 0:
            yield Note("warning", "ECC is off, so memory errors go unseen", gpu)
        elif None in (counts, pages, guarded):
            yield _unread(host, gpu, "ECC counts or bad pages")
        else:
            yield Note("ok", "no uncorrected errors", gpu)


def check_throttling(host: Host) -> Notes:
    for gpu in host.amd_gpus:
        status = host.amdsmi.ask(gpu, "violation_status") or {}
        hot = [status[name] for name in _HEAT if isinstance(status.get(name), int)]
        if any(hot):
            yield Note("warning", "slowed by heat. Check cooling", gpu)
        else:
            yield Note("ok", "not slowed by heat", gpu) if hot else _unread(host, gpu, "throttling state")


def check_xgmi(host: Host) -> Notes:
    """Each link is Up, Down, or X where the board does not use it."""
    links = {gpu: host.amdsmi.ask(gpu, "gpu_xgmi_link_status", "status") or [] for gpu in host.amd_gpus}
    up = {gpu: states.count("U") for gpu, states in links.items() if {"U", "D"} & set(states)}
    for gpu, states in links.items():
        if gpu not in up:
            yield _unread(host, gpu, "XGMI link")
        elif "D" in states and up[gpu] < (usual := median_low(up.values())):
            yield Note("fault", f"{up[gpu]} XGMI links are up, and {usual} on others. See amd-smi xgmi", gpu)
        elif "D" in states or up[gpu] < max(up.values()):
            yield Note("warning", f"only {up[gpu]} XGMI links are up. See amd-smi xgmi", gpu)
        else:
            yield Note("ok", f"{up[gpu]} links are up", gpu)
    yield Fact("XGMI links up on a GPU", variety(up.values()), judged=True)


def check_kernel(host: Host) -> Notes:
    if not host.amd_gpus:
        return
    balancing, options = (read(host.system.path(f"proc/{each}")) for each in ("sys/kernel/numa_balancing", "cmdline"))
    if balancing == "1":
        yield Note("warning", "NUMA balancing is on, which makes RCCL's speed vary. Set kernel.numa_balancing=0")
    if options and "iommu=pt" not in options and not host.system.virtual:
        yield Note("warning", "the kernel's command line lacks iommu=pt, without which RCCL may hang")
    yield Note("not checked", "/proc does not tell") if None in (balancing, options) else Note("ok", "as RCCL asks")


def _unread(host: Host, gpu: AmdGpu, what: str) -> Note:
    return Note("not checked", host.amdsmi.why_unread(gpu) or f"amdsmi gives no {what}", gpu)
