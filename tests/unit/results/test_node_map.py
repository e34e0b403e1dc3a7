import pytest

from collbench.results.dashboard.maps import node_views
from collbench.results.expectations import Expectations, References
from support.simulated_cluster import random_trial


@pytest.mark.parametrize("seed", range(20))
def test_the_red_nodes_are_the_slow_ones_whatever_the_fabric_and_the_hardware(seed):
    outcome = random_trial(seed, most_nodes=24)
    run = outcome.cluster.run
    red = {
        host
        for view in node_views(run, Expectations(run.info, References()), findings=[])
        for column in view.shaded
        for host, cell in zip(view.table["host"], view.table[column], strict=True)
        if cell[:1].isdigit() and float(cell.removesuffix("%")) / 100 < view.shaded_below
    }
    assert red == {host for _, (host,), _ in outcome.planted}
