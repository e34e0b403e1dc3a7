"""Warnings about a path that is slower than the hardware allows."""

from collections import Counter
from collections.abc import Iterator

from collbench.core.naming import some
from collbench.core.records import Measurement, RunInfo


def warnings_for(row: Measurement, info: RunInfo) -> Iterator[str]:
    if not row.transports:
        return
    with_rdma = [name for name in row.hosts if name in info.hosts and info.hosts[name].rdma_nics]
    if "NET/Socket" in row.transports and with_rdma:
        nics = some(info.hosts[with_rdma[0]].rdma_nics)
        yield (
            f"NCCL fell back to TCP sockets on hosts with RDMA NICs ({nics}): check NCCL_IB_DISABLE, NCCL_IB_HCA, "
            "the ports' state, and that libibverbs and /dev/infiniband are in the container; --debug keeps NCCL's log"
        )
    elif row.gpudirect_rdma is False and with_rdma:
        module = "amdgpu's peer memory support" if info.backend == "rccl" else "nvidia-peermem"
        yield f"NCCL ran without GPUDirect RDMA: check {module} or DMA-BUF, and NCCL_NET_GDR_LEVEL"
    rank_infos = (info.seats[rank] for rank in row.ranks)
    isolated = Counter(
        rank_info.host for rank_info in rank_infos if rank_info.nvlink and rank_info.visible_devices == 1
    )
    if max(isolated.values(), default=0) > 1 and "P2P" not in row.transports:
        yield (
            "each rank sees only its own GPU, and that has cost the ranks of a node their NVLink: ask Slurm for "
            "--gpus-per-node in place of --gpus-per-task, or add --gpu-bind=none"
        )
