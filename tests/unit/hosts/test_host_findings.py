"""Hosts beside each other, and counters before and after a stage."""

import pytest

from collbench.hosts.comparison import host_findings
from collbench.hosts.counters import counter_findings, read_counters
from collbench.hosts.report import print_hosts
from support.servers import gpu_server


@pytest.fixture
def server(tmp_path):
    return gpu_server(tmp_path, layer="Ethernet")


@pytest.fixture
def inspect(server, monkeypatch):
    return lambda: server.inspect(monkeypatch.setattr)


def cluster(report, size, **others):
    return {f"n{number}": report for number in range(size)} | others


def with_facts(report, facts):
    return report | {"facts": report["facts"] | facts}


def outline(findings):
    return [(finding.kind, finding.hosts, finding.severity) for finding in findings]


def test_a_dead_rail_among_thousands_of_hosts_is_one_finding(server, inspect):
    healthy = inspect()
    assert host_findings(cluster(healthy, 3)) == []
    server.unplug("mlx5_3")
    findings = host_findings(cluster(healthy, 4096, n7=inspect(), n9=inspect()))
    assert outline(findings) == [("nic", ["n7"], "fault"), ("nic", ["n9"], "fault")]


def test_a_warning_that_all_hosts_share_is_the_clusters(server, inspect):
    server.write("sys/class/net/net3/mtu", 1500)
    first = inspect()
    server.write("sys/class/net/net4/mtu", 1500)
    assert outline(host_findings(cluster(first, 3, n2=inspect()))) == [("cluster", ["n0", "n1", "n2"], "warning")]


def test_the_odd_one_out_is_named_once(inspect):
    usual = inspect()
    odd = with_facts(usual, {"NVIDIA driver": "570.86", "NCCL_IB_TC": "106"})
    (finding,) = host_findings(cluster(usual, 4, n2=odd))
    assert outline([finding]) == [("node", ["n2"], "warning")]
    assert "NVIDIA driver is 570.86, but 580.178.04 on 3 other hosts" in finding.message
    assert "NCCL_IB_TC is 106, but unset" in finding.message


def test_neither_of_two_hosts_is_blamed(inspect):
    (finding,) = host_findings(cluster(inspect(), 2, n1=with_facts(inspect(), {"NVIDIA driver": "570.86"})))
    assert (finding.kind, finding.hosts) == ("cluster", [])
    assert "580.178.04 on n0 but 570.86 on n1" in finding.message


def test_a_fact_that_one_host_cannot_read_is_no_difference(inspect):
    assert host_findings(cluster(with_facts(inspect(), {"CANN": "8.2"}), 3, n1=inspect())) == []


def test_the_terminal_shows_checks_facts_and_findings_as_text(server, inspect, capsys):
    healthy = with_facts(inspect(), {"NCCL_NET": "[red]\x1b[2J"})
    server.unplug("mlx5_3")
    reports = cluster(healthy, 3, n1=with_facts(inspect(), healthy["facts"]))
    print_hosts(reports, host_findings(reports))
    lines = [" ".join(line.split()) for line in capsys.readouterr().out.splitlines()]
    assert "memlock ok 3 unlimited" in lines
    assert r"NCCL_NET 3 [red]\x1b[2J" in lines
    assert lines[-2].startswith("Fault on n1: port state: mlx5_3:1: this rail is DOWN")
    assert lines[-1].startswith("1 fault, 0 warnings")


def test_counters_that_rise_in_a_stage(server):
    server.answer("ethtool -S *", "NIC statistics:\n     rx_prio3_pause: 5\n     rx_prio3_pause_duration: 90")
    before = read_counters(server.root)
    assert before["mlx5_0:1 rx_prio3_pause"] == 5
    server.write(server.ports["mlx5_2"] / "counters/symbol_error", 12)
    server.write(server.ports["mlx5_2"] / "counters/link_downed", 0)  # someone cleared it
    (finding,) = counter_findings(cluster(before, 4), cluster(before, 4, n3=read_counters(server.root)), "2 nodes")
    assert outline([finding]) == [("nic", ["n3"], "warning")]
    assert "link errors during 2 nodes: mlx5_2:1 symbol_error rose by 12." in finding.message


def test_pauses_on_most_hosts_are_the_fabrics():
    key = "mlx5_0:1 tx_prio3_pause"
    findings = counter_findings(cluster({key: 0}, 4), cluster({key: 9}, 5, n0={key: 0}), "4 nodes")
    assert outline(findings) == [("fabric", ["n1", "n2", "n3"], "warning")]


def test_congestion_counts_only_where_it_stands_out():
    key = "mlx5_0:1 port_xmit_wait"
    before, loaded = cluster({key: 0}, 4), cluster({key: 10**6}, 4)
    assert counter_findings(before, loaded, "4 nodes") == []
    assert counter_findings(before, before | {"n0": {key: 10**6}}, "2 nodes") == []
    assert outline(counter_findings(before, loaded | {"n1": {key: 10**8}}, "4 nodes")) == [("nic", ["n1"], "warning")]
