"""Optional libraries in every state, and what the hosts' NICs offer them."""

import sys
from pathlib import Path

import pytest

from collbench.audit.references import References
from collbench.audit.traffic import dispatch_rounds
from collbench.audit.verdict import judge
from collbench.backends.catalog import BACKENDS, DISPATCHERS
from collbench.backends.discovery import LibraryProbe
from collbench.core.moe_shape import MoeShape
from collbench.core.records import HostInfo, RankInfo
from collbench.hosts.near_nics import near_nics, nic_rate_of_a_gpu
from collbench.plans.benchmark import Allocation
from collbench.plans.moe import MoeOptions, plan_moe
from collbench.runtime.libraries import on_every_host, probe_libraries
from support.commands import collbench
from support.records import info, row
from support.servers import Server, gpu_server
from support.simulated_cluster import LINK, Cluster

BUFFER = "class Buffer:\n    def __init__(self, group, explicitly_destroy=False): ...\n"
FOUND = {"deep_ep": LibraryProbe(version="2.1.0", features=["Buffer", "ElasticBuffer"])}
BROKEN = [
    ("assert False", "cannot be imported: AssertionError()"),
    ("raise SystemExit(3)", "cannot be imported: SystemExit(3)"),
    ("import os; os._exit(4)", "exited with status 4"),
    ("import time; time.sleep(600)", "took more than 2 s"),
]


def absence(name, backend, libraries):
    return DISPATCHERS[name].absence(backend, DISPATCHERS[name].installed(libraries))


def allocation(hosts_libraries, nics=()):
    run = info(seats=[RankInfo(rank=rank, host=f"n{rank}") for rank in range(5)])
    run.hosts["n0"] = HostInfo(versions={}, environment={}, rdma_nics=["mlx5_0"])
    return Allocation(run, BACKENDS["nccl"], on_every_host(hosts_libraries), dict(enumerate(nics)), pytest.fail)


def install(name, source):
    (folder := Path("site", name)).mkdir(parents=True)
    if source is not None:
        (folder / "__init__.py").write_text(source)
    return folder.parent.absolute()


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (None, "site/deep_ep is not DeepEP"),
        ("__version__ = '3.0'\nclass Buffer: ...", "is not DeepEP 1.2 or later"),
        (BUFFER, "states no version"),
        (f"{BUFFER}__version__ = object()", "states no version"),
        *BROKEN,
    ],
)
def test_an_odd_deep_ep_is_absent_with_its_reason(monkeypatch, source, message):
    monkeypatch.syspath_prepend(install("deep_ep", source))
    installed = probe_libraries(["deepep-v1"], 6 if "sleep" in (source or "") else 180)
    assert message in absence("deepep-v1", "nccl", installed)


def test_a_broken_torch_npu_leaves_deep_ep_alone(monkeypatch):
    install("torch_npu", "import os; os._exit(4)")
    install("deep_ep-1.2.1.dist-info", None)
    Path("site/deep_ep-1.2.1.dist-info/METADATA").write_text("Name: deep_ep\nVersion: 1.2.1+9af0e0d\n")
    monkeypatch.syspath_prepend(install("deep_ep", BUFFER))
    monkeypatch.delitem(sys.modules, "torch_npu", raising=False)
    installed = probe_libraries(DISPATCHERS, 180)
    assert (installed["deep_ep"].version, absence("deepep-v1", "nccl", installed)) == (
        "1.2.1+9af0e0d",
        None,
    )
    assert "exited with status 4" in absence("mc2", "hccl", installed)


@pytest.mark.parametrize("source", [BUFFER, "import os; os._exit(4)"])
def test_commands_on_gloo_go_on_beside_an_odd_deep_ep(monkeypatch, source):
    monkeypatch.setenv("PYTHONPATH", str(install("deep_ep", f"print('hello')\n{source}")), prepend=":")
    rows = collbench("moe --library gloo --tokens 4 --budget 0.01 --json").rows
    assert {(each["backend"], each["status"]) for each in rows} == {("alltoall", "ok")}
    assert collbench("audit --backend gloo --ranks 2 --size 1M --json", 3).json["rounds"]


def test_a_gpus_nic_rate_is_that_of_its_rails(tmp_path, monkeypatch):
    def rate(server):
        server.inspect(monkeypatch.setattr)
        return nic_rate_of_a_gpu(near_nics(server.root).values())

    assert rate(gpu_server(tmp_path / "roce", layer="Ethernet")) == 50
    with monkeypatch.context() as patch:
        patch.setenv("NCCL_IB_HCA", "=mlx5_3")
        assert rate(gpu_server(tmp_path / "own")) == 50
    # mlx5_0 is for management. Then each switch has two GPUs and eight 100 Gbit NICs, as with EFA.
    server = Server(tmp_path / "many")
    server.add_nic(server.function(None), gbit=25, model="0x1017")
    for switch in (server.switch() for _ in range(4)):
        for _ in range(2):
            server.add_gpu(server.function(switch))
        for _ in range(8):
            server.add_nic(server.function(switch), gbit=100)
    assert rate(server) == 50
    server = Server(tmp_path / "none")
    server.add_gpu(server.function(None))
    assert rate(server) is None


def test_every_rank_is_given_the_best_nic_rate_and_no_row_records_it():
    nics = [{"GPU": {"nics": [{"name": "mlx5_0", "port": 1, "rate_gbit": gbit}]}} for gbit in (200, None, 400)]
    shapes, options = [MoeShape(128, 7168, 32, 8)], MoeOptions(dispatchers=("deepep-v2",))
    (case,) = plan_moe(allocation([FOUND], nics), "world", [[0, 1]], shapes, options, "isolated")[0].cases
    assert MoeShape.of(case).nic_gb_per_s == 50
    assert "nic_gb_per_s" not in str(case.row("nccl", "isolated"))


def test_the_audit_dispatches_on_every_group_or_says_why_not():
    groups = [[0, 1], [2, 3, 4]]
    rounds = dispatch_rounds(allocation([{}, FOUND]), groups)
    assert [(each.groups, each.cases[0].skip_reason) for each in rounds] == [([group], None) for group in groups]
    rounds = dispatch_rounds(allocation([FOUND, {"deep_ep": LibraryProbe("deep_ep is not installed")}]), groups)
    assert [each.cases[0].skip_reason for each in rounds] == ["deep_ep is not installed"] * 2


def test_a_group_that_was_skipped_is_not_covered_though_others_ran():
    cluster = Cluster(4)
    cluster.audit()
    stage = {"op": "dispatch", "stage": "GPU-initiated RDMA"}
    cluster.run.measurements += [
        row(hosts=["n0", "n1"], **stage),
        row(hosts=["n2", "n3"], ranks=[2, 3], status="skipped", reason="no nvcc", **stage),
    ]
    assert "GPU-initiated RDMA on n[2-3]: no nvcc" in judge(cluster.run, References(LINK)).not_covered
