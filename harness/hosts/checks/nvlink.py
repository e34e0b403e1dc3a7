"""Each GPU's NVLinks, against its siblings': some boards leave links unused by design."""

from statistics import median_low

from collbench.hosts.gpus import Driver
from collbench.hosts.host import Fact, Note, Notes, variety


def check_gpus(driver: Driver) -> Notes:
    active = {}
    for gpu in driver.gpus:
        if gpu.mig and not gpu.nvlinks_up:
            yield Note("not checked", "MIG mode turns its NVLinks off", gpu)
        elif gpu.nvlinks_up is None:
            yield Note("not checked", "NVML shows no NVLink", gpu)
        else:
            active[gpu] = gpu.nvlinks_up
    for gpu, count in active.items():
        siblings = [links for other, links in active.items() if other.model == gpu.model]
        if 0 < count < median_low(siblings):
            yield Note("fault", f"{count} NVLinks are up, and {max(siblings)} on others. See nvidia-smi nvlink -s", gpu)
        elif count < max(siblings) or not count:  # PCIe cards may be bridged in part, or not at all
            yield Note("warning", f"only {count} NVLinks are up. See nvidia-smi nvlink -s", gpu)
        else:
            yield Note("ok", f"{count} links are up", gpu)
    yield Fact("NVLinks up on a GPU", variety(active.values()), judged=True)
