"""Slurm's account of the switches."""

from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from collbench.hosts.topology import LARGEST_FILE_BYTES, read_topology, switch_from_environment, switches_from_conf
from collbench.results.errors import UsageError
from support.commands import CHECKOUT

TREE = (
    "SwitchName=s0 Nodes=n[08-10],login\nSwitchName=s1 Nodes=r[1-2]n[1,3] LinkSpeed=4\nSwitchName=top Switches=s[0-1]"
)
LEAVES = dict.fromkeys(["n08", "n09", "n10", "login"], "s0") | dict.fromkeys(["r1n1", "r1n3", "r2n1", "r2n3"], "s1")
SAMPLES = CHECKOUT.parent / "shared/data/slurm"


def saved(text):
    (path := Path("topology.conf")).write_text(text, "utf-8")
    return path


@pytest.mark.parametrize(
    "text",
    [
        TREE,
        "\ufeff" + TREE.replace("\n", "  # a comment \\\r\n\r\n"),
        TREE.replace("SwitchName=", "\tswitchname = ").replace("Nodes=", "\\\n  NODES="),
        TREE.replace("n[08-10],login", '"n[08-10], login"'),
    ],
)
def test_the_tree_form_as_people_save_it(text):
    assert read_topology(saved(text)) == LEAVES


def test_the_block_form():
    text = "BlockName=b1 Nodes=n[1-2]\nBlockName=b2 Nodes=n3\nBlockName=spare\nBlockSizes=2,4"
    assert switches_from_conf(text) == {"n1": "b1", "n2": "b1", "n3": "b2"}


def test_a_host_on_several_leaves():
    assert switches_from_conf("SwitchName=b Nodes=n[1-2]\nSwitchName=a Nodes=n1") == {"n1": "a,b", "n2": "b"}


@pytest.mark.parametrize(
    ("name", "hosts", "host", "leaf"),
    [
        ("tara.conf", 10, "tara-dgx1-002", "s3"),
        ("topograph_slinky-dra-block.conf", 96, "srv6208", "rack62"),
        ("topograph_slinky-oci-sim-tree.conf", 96, "srv5201", "switch.1.10"),
    ],
)
def test_real_files(name, hosts, host, leaf):
    if not SAMPLES.exists():
        pytest.skip("needs ../shared/data/slurm")
    leaves = switches_from_conf((SAMPLES / name).read_text())
    assert (len(leaves), leaves[host]) == (hosts, leaf)


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("Nodes=n1", "names no switch"),
        ("SwitchName=s Node=n1", "Node is not a key"),
        ("SwitchName=s Nodes=n1 Nodes=n2", "given twice"),
        ("Include other.conf", "not of the form"),
        ("SwitchName=s Nodes=n[1-", "not a host list"),
        ("SwitchName=s Nodes=@all", "not a host list"),
        ("SwitchName=s Nodes=n[5-1]", "5-1"),
        ("SwitchName=s Nodes=n[1-999999999]", "262,144 hosts"),
        ("SwitchName=s Nodes=r[1-999]n[1-999]", "262,144 hosts"),
    ],
)
def test_a_bad_line_is_named(line, cause):
    with pytest.raises(UsageError, match=f"line 4: .*{cause}"):
        switches_from_conf(f"{TREE}\n{line}")


@pytest.mark.parametrize(
    ("text", "cause"), [("# none\n", "lists no nodes"), (" " * LARGEST_FILE_BYTES + TREE, "8 MiB")], ids=len
)
def test_a_file_that_cannot_serve(text, cause):
    with pytest.raises(UsageError, match=cause):
        read_topology(saved(text))


@settings(max_examples=500)
@given(st.lists(st.sampled_from([*'n0129[]-,.=" \\\n#é', "[1-3]", "[01-02]", "\nBlockName=b Nodes="]), max_size=12))
def test_any_text_is_read_or_refused(pieces):
    try:
        leaves = switches_from_conf("SwitchName=s Nodes=" + "".join(pieces))
    except UsageError as error:
        assert str(error).startswith(("line ", "it lists no nodes"))
    else:
        assert leaves and not set("".join(leaves)) & set("[], ")


@pytest.mark.parametrize(
    ("address", "pattern", "node", "leaf"),
    [
        ("top.s1.n3", "switch.switch.node", "n3", "s1"),
        ("rack1.n3", "block.node", None, "rack1"),
        ("top.s1.n3.site", "switch.switch.node", "n3.site", "s1"),
        ("sw.2.1.sw.1.4.n3", "switch.switch.node", "n3", "sw.2.1.sw.1.4"),
        ("n3", "node", "n3", None),
        ("..n3", "switch.switch.node", "n3", None),
        (None, None, None, None),
    ],
)
def test_the_leaf_from_a_tasks_environment(address, pattern, node, leaf):
    names = {"SLURM_TOPOLOGY_ADDR": address, "SLURM_TOPOLOGY_ADDR_PATTERN": pattern, "SLURMD_NODENAME": node}
    assert switch_from_environment({name: value for name, value in names.items() if value}) == leaf
