from support.commands import QUICK
from support.network import Network


def test_a_port_that_drops_large_frames_hangs_its_case_and_blames_no_rank():
    with Network([1000] * 2) as network:
        network.drop_large_frames(1)
        first, second = network.launch(f"run {QUICK} -b 8 -e 2M -f 262144 --timeout 3 --setup-timeout 30 --json")
        small, large = first.finish(1).rows
        second.finish(1)
    assert (small["status"], large["status"], large["suspects"]) == ("ok", "timeout", [])
    assert "on node" in large["reason"]
    assert large["never_finished"]
