from pathlib import Path

import pytest

from support.commands import mpi_environment
from support.network import Network
from support.slurm import Slurm

SMALL = "run --backend mpi -b 1K -e 4K --budget 0.005 --json"


@pytest.fixture(scope="module")
def cluster():
    with Network([1000] * 2) as network, Slurm(network) as slurm:
        yield slurm


@pytest.mark.parametrize(("flavour", "plugin"), [("mpich", "pmi2"), ("openmpi", "pmix"), ("mpich", "none")])
def test_under_srun(flavour, plugin, cluster):
    if plugin == "pmix" and not any(Path("/usr/lib").glob("*/pmix2/lib/libpmix.so")):
        pytest.skip("needs the package libpmix-dev")
    command = f"--nodes 2 --mpi={plugin} collbench {SMALL} --setup-timeout 20"
    # Over UCX, MPICH publishes a longer address than Slurm reads.
    env = {"LD_LIBRARY_PATH": mpi_environment(flavour)["LD_LIBRARY_PATH"], "MPIR_CVAR_CH4_NETMOD": "ofi"}
    run = cluster.srun(command, env=env)
    if plugin == "none":
        assert "sees a world of 1, where 2 ranks were started" in run.finish(2).stderr
    else:
        assert [(row["status"], len(row["hosts"])) for row in run.finish().rows] == [("ok", 2)] * 3
