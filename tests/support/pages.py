"""Runs for the dashboard to draw, and what a browser finds on its page."""

from pathlib import Path

import numpy as np

from collbench.audit.verdict import judge
from collbench.core.records import HostInfo, RankInfo
from collbench.results.expectations import References
from collbench.results.journal import Journal
from support.histories import date_of, noisy_times, rows_of, store
from support.records import row
from support.simulated_cluster import LINK, Cluster

HOSTILE = "</script><img src=x onerror=alert(1)><a href='x'>$title&#"
SLOW_NIGHTS = [9, 12, 15, 18]


def store_audit(folder, nodes=8, slow=(), night=0, seed=0):
    """`slow` has each bad NIC's node, rail and share of its speed."""
    cluster = Cluster(nodes, rails=4, seed=seed)
    for node, rail, share in slow:
        cluster.nics[node, rail] = share
    cluster.info.hosts = {name: HostInfo(versions={}, environment={}, rdma_nics=[]) for name in cluster.names}
    cluster.audit()
    cluster.info.started, cluster.info.verdict = date_of(night), judge(cluster.run, References(LINK))
    journal = Journal(Path(folder), cluster.info)
    journal.write(cluster.run.measurements)
    return journal.run.path


def store_layout(folder, slow=None, night=0, seed=0):
    """Four nodes of two ranks: TP inside each, and DP along each rail. `slow` is four times slower inside."""
    random, hosts = np.random.default_rng(seed), [f"n{node}" for node in range(4)]
    groups = [("tp", node, [2 * node, 2 * node + 1], 200) for node in range(4)]
    groups += [("dp", rail, list(range(rail, 8, 2)), 40) for rail in range(2)]
    rows = []
    for axis, index, ranks, gb_per_s in groups:
        own = list(dict.fromkeys(hosts[rank // 2] for rank in ranks))
        for size in 4 ** np.arange(3, 15):
            time = (10 + size / gb_per_s / 1e3) * random.normal(1, 0.01) * (4 if own == [slow] else 1)
            rows.append(row(int(size), float(time), group=axis, group_index=index, ranks=ranks, hosts=own))
    seats = [RankInfo(rank=rank, host=hosts[rank // 2], local_rank=rank % 2) for rank in range(8)]
    return store(folder, night, rows, seats=seats, world=8)


def store_moe(folder, tokens=(128, 1024, 4096), night=0):
    rows = []
    for count in tokens:
        shape = {"tokens": count, "hidden": 7168, "experts": 256, "topk": 8}
        for step in ("dispatch", "combine"):
            for sms, time in ((None, 90.0), (4, 100.0), (8, 60.0), (16, 41.0), (32, 40.0)):
                own = {"backend": "deepep-v2", "sms": sms, "setting": {"sms": str(sms)}} if sms else {}
                usual = {"op": step, "group": "ep", "shape": shape, "backend": "alltoall"}
                rows.append(row(count * 14336, time * (1 + count / 500), **usual | own))
    return store(folder, night, rows)


def store_history(folder):
    """Twenty nights on changing nodes: a step with an upgrade, a slow node, and one night of failures."""
    times = noisy_times(1, 20, 50)
    times[14:, 30:33] *= 1.2
    times[SLOW_NIGHTS, :25] *= 1.3
    for night, own in enumerate(times):
        hosts = ["sick" if night in SLOW_NIGHTS else f"a{night % 4}", f"b{night % 5}"]
        rows = rows_of(own, hosts=hosts)
        if night == 2:
            rows[:25] = [row(each.size_bytes, None, group="g0", hosts=hosts, status="failed") for each in rows[:25]]
        store(folder, night, rows, nccl="2.29.2" if night >= 14 else "2.28.9")
    return times


def settled(page):
    page.evaluate("new Promise(resolve => setTimeout(resolve, 20))")
    page.wait_for_selector("main[aria-busy=false]")
    return page


def table(page, section):
    """Its lines, each as a dict by heading."""
    return page.locator(f"#{section} tbody tr").evaluate_all(
        "rows => rows.map(row => Object.fromEntries([...row.cells].map(td => [td.dataset.column, td.textContent])))"
    )


def each_view(page, section):
    """Opens each in turn, and gives its title."""
    titles = page.locator(f"#menu-{section} option").all_text_contents()
    if not titles:
        yield page.locator(f"#{section} .view").get_attribute("data-title")
    for title in titles:
        page.select_option(f"#menu-{section}", title)
        settled(page)
        yield title


def read_by_keyboard(chart):
    """What a chart says of each point, as the right arrow goes through them."""
    chart.locator("svg").focus()
    return chart.evaluate(
        """figure => {
            const press = key => figure.querySelector("svg").dispatchEvent(new KeyboardEvent("keydown", {key}));
            const said = new Set();
            for (press("Home"); !said.has(figure.lastChild.textContent); press("ArrowRight"))
                said.add(figure.lastChild.textContent);
            return [...said];
        }"""
    )
