"""Makes a peer's ranks share one GPU in the way that collbench's did."""

import os

import click


def on_sockets(row):
    return "NET/Socket" in (row["transports"] or ())


def peer_variables(row, rank):
    """`row` is a measurement of collbench's on the same ranks."""
    if not row["shared_device"]:
        return []
    if "CUDA_MPS_PIPE_DIRECTORY" not in os.environ:
        raise click.ClickException(
            "the ranks share a GPU: start MPS and set CUDA_MPS_PIPE_DIRECTORY, so that both sides run under it"
        )
    if on_sockets(row):
        return [f"NCCL_HOSTID=peer-{rank}", "NCCL_SOCKET_IFNAME=lo", "NCCL_IB_DISABLE=1", "NCCL_NET=Socket"]
    return ["NCCL_MULTI_RANK_GPU_ENABLE=1", "NCCL_SOCKET_IFNAME=lo", "NCCL_NVLS_ENABLE=0"]
