"""Answers the audit's rounds with the figures that a cluster with chosen faults would give."""

import math
from collections import Counter
from contextlib import suppress
from dataclasses import asdict, replace
from pathlib import Path

import numpy as np

from collbench.audit.own_nics import assign_nics
from collbench.audit.planner import Audit, AuditOptions
from collbench.audit.references import References, link_rate_of_nics
from collbench.audit.verdict import judge
from collbench.backends.catalog import BACKENDS
from collbench.core.records import HostInfo, Measurement, RankInfo
from collbench.hosts.nccl_settings import hca_allows
from collbench.hosts.near_nics import near_nics
from collbench.hosts.ports import rdma_ports
from collbench.hosts.system import System
from collbench.results.journal import Run
from support.records import info

LINK, NIC, NVLINK = 50.0, 48.5, 450.0
OFF_NVLINK = {"NCCL_MNNVL_ENABLE": "0"}


class Cluster:
    """`nics` and `gpus` are each rank's speed as a share of a good one's; 0 hangs."""

    def __init__(self, nodes, rails=1, seed=0, clique_nodes=None, leaves=None, uplink=None):
        self.random = np.random.default_rng(seed)
        self.rails, self.clique_nodes, self.leaves, self.uplink = rails, clique_nodes, leaves, uplink
        self.nics = np.repeat(self.random.normal(1, 0.01, (nodes, 1)), rails, axis=1)
        self.gpus = self.nics.copy()
        self.links, self.dead, self.rails_meet, self.each_round = {}, set(), True, lambda round_: None
        self.names = [f"n{node}" for node in range(nodes)]
        self.rank_infos = [
            RankInfo(
                rank=node * rails + rail,
                host=self.names[node],
                local_rank=rail,
                device_uuid=f"GPU-{node}-{rail}",
                clique=clique_nodes and f"rack{node // clique_nodes}",
            )
            for node in range(nodes)
            for rail in range(rails)
        ]
        self.info = info(seats=self.rank_infos, state="complete", world=len(self.rank_infos))

    def audit(self, references=References(LINK), **options):  # noqa: B008
        self.rounds, rows = [], []
        planner = Audit(
            self.rank_infos,
            AuditOptions(2**29, references.link_gb_per_s, through_nics=OFF_NVLINK, **options),
            references.thresholds,
        ).rounds()
        with suppress(StopIteration):
            round_ = next(planner)
            while True:
                ranks = [rank for group in round_.groups for rank in group]
                assert len(set(ranks)) == len(ranks), "a round's groups must be disjoint"
                self.rounds.append(round_)
                self.each_round(round_)
                rows += (measured := self._measure(round_))
                round_ = planner.send(measured)
        self.run = Run(Path(), self.info, rows)
        return asdict(judge(self.run, references))

    def _measure(self, round_):
        nics, gpus, rails = self.nics.ravel().tolist(), self.gpus.ravel().tolist(), self.rails
        crossing = [self.leaves and len({self.leaves[rank // rails] for rank in group}) > 1 for group in round_.groups]
        load = Counter(group[0] % rails for group, crosses in zip(round_.groups, crossing, strict=True) if crosses)
        rows = []
        for case in round_.cases:
            noise = self.random.normal(1, 0.02, len(round_.groups)).tolist()
            for index, group in enumerate(round_.groups):
                assert case.op != "alltoall" or case.size_bytes % (16 * len(group)) == 0
                nodes = list(dict.fromkeys(rank // rails for rank in group))
                in_clique = self.clique_nodes and len({node // self.clique_nodes for node in nodes}) == 1
                if len(nodes) == 1 or (in_clique and round_.setting != OFF_NVLINK):
                    rate = NVLINK * min(gpus[rank] for rank in group)
                else:
                    rate = NIC * min(nics[rank] for rank in group) * (len(group) // len(nodes))
                    rate *= self.links.get(tuple(sorted(nodes)), 1)
                    rate *= self.rails_meet or len({rank % rails for rank in group}) == 1
                    if crossing[index]:
                        rate = min(rate, NIC * self.uplink / load[group[0] % rails])
                dead = [rank for rank in group if rank // rails in self.dead] if self.dead else None
                rate = 0 if dead else rate * noise[index]
                rows.append(
                    Measurement(
                        op=case.op,
                        backend="nccl",
                        group=round_.label,
                        group_index=index,
                        ranks=group,
                        hosts=[self.names[node] for node in nodes],
                        size_bytes=case.size_bytes,
                        status="ok" if rate else "timeout",
                        reason=None if rate else "no progress",
                        busbw_gb_per_s=rate or None,
                        suspects=dead or None,
                        round=len(self.rounds),
                        stage=round_.stage,
                    )
                )
        return rows


class ServerCluster(Cluster):
    """Nodes with the NICs of stand-in servers, among which ranks choose as NCCL does.

    `health` is a NIC's speed as a share of its rate, by node and name. `environments` has each local rank's own.
    """

    def __init__(self, servers, patch, ranks=None, environments=None):
        super().__init__(len(servers), ranks or len(servers[0].gpus))
        self.servers, self.health, self.obeys, self.names_nics = servers, {}, True, True
        self.environments = environments or [{}] * self.rails
        self.ports, self.probes, reports = {}, {}, {}
        for node, server in enumerate(servers):
            if server not in self.ports:
                self.ports[server] = [port for port in rdma_ports(System(server.root)) if port.active]
                reports[server] = server.inspect(patch.setattr)
                self.probes[server] = self._probe(server, patch)
            self.info.hosts[self.names[node]] = HostInfo(
                versions={}, environment={}, rdma_nics=[], report=reports[server]
            )
        for rank_info in self.rank_infos:
            rank_info.device_uuid = f"GPU-{rank_info.local_rank}"

    def _probe(self, server, patch):
        probes = []
        for local_rank, environment in enumerate(self.environments):
            with patch.context() as own:
                for name, value in environment.items():
                    own.setenv(name, value)
                alike = local_rank and environment == self.environments[0]
                probes.append(probes[0] if alike else near_nics(server.root))
        return probes

    def audit(self, references=References(), held=True):  # noqa: B008
        probes = {
            rank_info.rank: self.probes[self.servers[rank_info.rank // self.rails]][rank_info.local_rank]
            for rank_info in self.rank_infos
        }
        own_nics = assign_nics(self.rank_infos, probes if held else {}, BACKENDS["nccl"].hold_to_nics)
        self.info.host_findings += own_nics.findings
        link = references.link_gb_per_s or link_rate_of_nics(self.info)
        return super().audit(replace(references, link_gb_per_s=link), own_nics=own_nics)

    def _chosen(self, rank, round_):
        """With no other GPU of its node in the group, a rank takes the nearest NICs, as many as its PCIe link fills."""
        server, local_rank = self.servers[rank // self.rails], rank % self.rails
        setting = self.environments[local_rank] | (round_.setting_of(rank) if self.obeys else {})
        efa, gpu = setting.get("FI_EFA_IFACE"), server.gpus[local_rank].folder
        numa = int((gpu / "numa_node").read_text())
        nearness = {
            port: (port.pci.root_port in gpu.parents, port.pci.numa_node == numa, port.rate_gbit)
            for port in self.ports[server]
            if (
                (not efa or port.device in efa.split(","))
                if port.is_efa
                else hca_allows(setting.get("NCCL_IB_HCA", ""), port.device, port.number)
            )
        }
        nearest = [port for port in nearness if nearness[port] == max(nearness.values())]
        return nearest[: 1 if setting.get("NCCL_NETDEVS_POLICY") == "max:1" else math.ceil(500 / nearest[0].rate_gbit)]

    def _measure(self, round_):
        rows = super()._measure(round_)
        alone = [
            rank for group in round_.groups if len({r // self.rails for r in group}) == len(group) for rank in group
        ]
        chosen = {rank: [(rank // self.rails, port) for port in self._chosen(rank, round_)] for rank in alone}
        load = Counter(nic for nics in chosen.values() for nic in nics)
        for row in rows:
            if row.ranks[0] in chosen:
                # Channels are dealt evenly, so the slowest NIC holds up the others.
                gbit = min(
                    len(chosen[rank]) * port.rate_gbit * self.health.get((node, port.device), 1) / load[node, port]
                    for rank in row.ranks
                    for node, port in chosen[rank]
                )
                row.busbw_gb_per_s *= min(gbit, 500) / 8 / LINK
                row.nics = [
                    ",".join(port.device for _, port in chosen[rank]) if self.names_nics else "Libfabric/0"
                    for rank in row.ranks
                ]
        return rows


def random_trial(seed, most_nodes):
    """Returns the faults planted, those named, and the findings that blame a healthy part."""
    random = np.random.default_rng(seed)
    nodes = round(np.exp(random.uniform(np.log(3), np.log(most_nodes))))
    cluster = Cluster(nodes, int(random.choice([1, 2, 4, 8])), seed)
    planted = set()
    for node in random.choice(nodes, random.integers(0, max(1, nodes // 20) + 1), replace=False):
        rail = int(random.integers(cluster.rails)) if cluster.rails > 1 and random.random() < 0.5 else None
        cluster.nics[node, slice(None) if rail is None else rail] *= random.choice([0.85, random.uniform(0.3, 0.85)])
        planted.add(("node" if rail is None else "nic", (f"n{node}",), rail))
    found = {(each["kind"], tuple(each["hosts"]), each["local_rank"]) for each in cluster.audit()["findings"]}
    sick = {hosts for _, hosts, _ in planted}
    return planted, planted & found, [each for each in found if each[1] not in sick], cluster
