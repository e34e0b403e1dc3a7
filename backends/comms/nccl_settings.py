"""The environment in which a worker starts NCCL."""

import os

from collbench.backends.catalog import NCCL_FUNCTIONS, NCCL_SCOPED_SETTINGS
from collbench.backends.comms.base import Setup

Version = tuple[int, int, int]

LOG_FILE = "nccl.log"
_FIRST_WITH_RANKS_SHARING_A_GPU = (2, 30, 0)
_FIRST_WITH_SCOPED_SETTINGS = (2, 24, 0)


def settings(setup: Setup, version: Version | None) -> dict[str, str]:
    """What collbench sets, over the user's environment."""
    chosen = {
        "NCCL_DEBUG": "INFO",
        "NCCL_DEBUG_FILE": str(setup.scratch / LOG_FILE),
        "NCCL_DEBUG_SUBSYS": "INIT,TUNING" + (",ENV,GRAPH,NET,BOOTSTRAP" if setup.debug else ""),
        # A call that waits for the device cannot be queued behind the gate.
        "TORCH_NCCL_BLOCKING_WAIT": "0",
    }
    if setup.mode != "graph":
        # Counting SMs captures a graph that is never launched. Without these, the capture would register
        # buffers, which changes the grid, and leave an extra event wait on every later call.
        chosen |= {"NCCL_GRAPH_REGISTER": "0", "NCCL_GRAPH_MIXING_SUPPORT": "0"}
    if setup.loopback:
        chosen["NCCL_SOCKET_IFNAME"] = "lo"
    if setup.mps_folder:
        chosen["CUDA_MPS_PIPE_DIRECTORY"] = setup.mps_folder
    if setup.shared_device:
        under_mps = setup.mps_folder or "CUDA_MPS_PIPE_DIRECTORY" in os.environ
        if under_mps and version and version >= _FIRST_WITH_RANKS_SHARING_A_GPU:
            chosen |= {"NCCL_MULTI_RANK_GPU_ENABLE": "1", "NCCL_NVLS_ENABLE": "0"}
        else:
            chosen |= {"NCCL_HOSTID": f"collbench-{setup.rank}", "NCCL_IB_DISABLE": "1", "NCCL_NET": "Socket"}
    if sms := setup.setting.get("sms"):
        chosen |= {"NCCL_MIN_CTAS": sms, "NCCL_MAX_CTAS": sms}
    chosen |= setup.environment
    if version and version >= _FIRST_WITH_SCOPED_SETTINGS and setup.op in NCCL_FUNCTIONS:
        for name in NCCL_SCOPED_SETTINGS.keys() & setup.environment.keys():
            chosen[name] = f"{NCCL_FUNCTIONS[setup.op]}:{chosen[name]}"
    return chosen
