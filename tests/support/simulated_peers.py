"""Stand-ins for nccl-tests, its mpirun and DeepEP's test. They print recorded or fixed figures, and measure nothing."""

import sys

from support.recorded_nvml import RECORDED

_MPIRUN = """
import itertools, subprocess, sys
ranks = [list(words)[2:] for apart, words in itertools.groupby(sys.argv[1:], ":".__eq__) if not apart]
print([subprocess.check_output(words, text=True) for words in ranks][0])
"""
# Both real programs take the GPU of their local rank, and NCCL refuses two ranks on one GPU unless it is told.
_ONE_GPU = """
import os, sys
assert os.path.exists(os.environ["CUDA_MPS_PIPE_DIRECTORY"] + "/control"), "not under MPS"
assert "NCCL_HOSTID" in os.environ or "NCCL_MULTI_RANK_GPU_ENABLE" in os.environ, "Duplicate GPU detected"
"""
_NCCL_TESTS = f"""{_ONE_GPU}
assert os.environ.get("NCCL_TESTS_DEVICE") == "0", "Invalid number of GPUs"
log = open({str(RECORDED / "nccl-tests_all_reduce.txt")!r}).read()
print(log.replace("all_reduce_perf", os.path.basename(sys.argv[0])))
"""
_DEEPEP_TEST = f"""{_ONE_GPU}
assert sys.argv[sys.argv.index("--num-processes") + 1] == "1", "invalid device ordinal"
for step in ("dispatch", "combine"):
    print(f"   * EP:   {{os.environ['RANK']}}/2 | {{step}}: 0 GB/s (SO), 0 GB/s (SU), 60.000 us, 0 bytes | copy")
"""


def simulated_peers(folder):
    """Returns the folder, with mpirun, each op's program and test_ep.py in it."""
    ops = ("all_reduce", "all_gather", "reduce_scatter", "broadcast", "alltoall", "sendrecv")
    for name, source in {
        "mpirun": _MPIRUN,
        "test_ep.py": _DEEPEP_TEST,
        **{f"{op}_perf": _NCCL_TESTS for op in ops},
    }.items():
        (folder / name).write_text(f"#!{sys.executable}{source}")
        (folder / name).chmod(0o755)
    return folder
