import itertools
import json

import numpy as np
import pytest
from click.testing import CliRunner
from hypothesis import given
from hypothesis import strategies as st

from collbench.cli.main import main
from collbench.core.errors import UsageError
from collbench.launchers.layout import AXES, Layout, LayoutOptions

sizes = st.integers(1, 4)


def layout(*arguments):
    return CliRunner().invoke(main, ["layout", *arguments])


def groups(text, *more):
    result = layout(*text.split(), *more, "--json")
    assert result.exit_code == 0, result.output
    return json.loads(result.stdout)["groups"]


def along(mesh, *axes):
    rest = [axis for axis in range(mesh.ndim) if axis not in axes]
    return sorted(mesh.transpose(*rest, *axes).reshape(-1, int(np.prod([mesh.shape[a] for a in axes]))).tolist())


@pytest.mark.parametrize(
    ("formula", "dp", "pp"),
    [
        ("((dp * PP + pp) * TP) + tp", [0, 8], [0, 4]),
        ("((pp * DP + dp) * TP) + tp", [0, 4], [0, 8]),
        ("(dp_rank * pp_size + pp_rank) * tp_size + tp_rank", [0, 8], [0, 4]),
        ("(((PP - 1 - pp) * DP + dp) * TP) + tp", [0, 4], [8, 0]),
    ],
)
def test_formulas(formula, dp, pp):
    found = groups("--world 16 --tp 4 --pp 2 --formula", formula)
    assert (found["tp"][0], found["dp"][0], found["pp"][0]) == ([0, 1, 2, 3], dp, pp)


def test_a_formula_may_name_ep():
    found = groups("--world 16 --tp 2 --pp 2 --ep 2 --formula", "((pp * EP + ep) * DP + dp) * TP + tp")
    assert (found["ep"][0], found["dp"][0], found["edp"][0]) == ([0, 4], [0, 2], [0, 2])


def test_the_default_is_the_example_in_megatrons_documentation():
    found = groups("--world 16 --tp 2 --pp 4")
    assert found["dp"] == [[0, 2], [1, 3], [4, 6], [5, 7], [8, 10], [9, 11], [12, 14], [13, 15]]
    assert found["pp"] == [[0, 4, 8, 12], [1, 5, 9, 13], [2, 6, 10, 14], [3, 7, 11, 15]]


def test_megatron_folds_experts_over_the_same_ranks():
    found = groups("--world 16 --tp 2 --cp 2 --pp 2 --ep 2")
    assert (found["cp"][0], found["dp"][0], found["ep"][0], found["edp"][0]) == ([0, 2], [0, 4], [0, 2], [0, 4])


@given(sizes, sizes, sizes, sizes)
def test_vllm_is_its_mesh(tp, cp, pp, dp):
    mesh = np.arange(dp * pp * cp * tp).reshape(dp, pp, cp, tp)
    found = Layout(LayoutOptions(tp=tp, cp=cp, pp=pp, preset="vllm"), mesh.size)
    for axis, places in {"dp": [0], "pp": [1], "cp": [2], "tp": [3], "ep": [0, 2, 3]}.items():
        assert found.groups(axis) == along(mesh, *places)


@given(sizes, sizes, sizes, sizes, st.data())
def test_torchtitan_is_its_two_meshes(tp, cp, pp, dp, data):
    dense = np.arange(dp * pp * cp * tp).reshape(pp, dp, cp, tp)
    ep = data.draw(st.sampled_from([n for n in range(1, 65) if dp * cp * tp % n == 0]))
    found = Layout(LayoutOptions(tp=tp, cp=cp, pp=pp, ep=ep, preset="torchtitan"), dense.size)
    for place, axis in enumerate(("pp", "dp", "cp", "tp")):
        assert found.groups(axis) == along(dense, place)
    assert found.groups("ep") == along(dense.reshape(pp, -1, ep), 2)
    assert found.groups("edp") == along(dense.reshape(pp, -1, ep), 1)


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ("--preset deepseek-v2 --world 256", {"tp": 1, "pp": 16, "ep": 8}),
        ("--preset deepseek-v3", {"tp": 1, "pp": 16, "ep": 64, "dp": 128}),
        ("--preset deepseek-v3-prefill", {"tp": 4, "dp": 8, "ep": 32}),
        ("--preset deepseek-v3-decode", {"tp": 4, "dp": 80, "ep": 320}),
        ("--preset deepseek-v3 --world 128 --pp 2", {"pp": 2, "ep": 64}),
    ],
)
def test_published_jobs(arguments, expected):
    found = groups(arguments)
    assert {axis: len(found[axis][0]) for axis in expected} == expected


@given(sizes, sizes, sizes, sizes, st.permutations(["tp", "cp", "dp", "pp"]))
def test_an_order_equals_its_formula_and_every_axis_covers_the_world(tp, cp, pp, dp, order):
    world = tp * cp * pp * dp
    formula = "0"
    for axis in reversed(order):
        formula = f"({formula}) * {axis.upper()} + {axis}"
    ordered = Layout(LayoutOptions(tp=tp, cp=cp, pp=pp, order="-".join(order)), world)
    written = Layout(LayoutOptions(tp=tp, cp=cp, pp=pp, formula=formula), world)
    for axis in order:
        assert ordered.groups(axis) == written.groups(axis)
    for axis in AXES:
        assert sorted(itertools.chain(*ordered.groups(axis))) == list(range(world))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--formula", "dp + pp + tp"], "(pp=0, dp=0, tp=1) and (pp=0, dp=1, tp=0) both give rank 1"),
        (["--formula", "1 + (dp * PP + pp) * TP + tp"], "rank 16 at (pp=1, dp=1, tp=3)"),
        (["--formula", "__import__('os').mkdir('run')"], "only whole numbers"),
        (["--formula", "9 ** 9 ** 9"], "only whole numbers"),
        (["--formula", "tp // (PP - 2)"], "divides by zero"),
        (["--formula", "tp * 65536 * 65536 * 65536 * 65536"], "larger than any rank"),
        (["--formula", "node + tp"], "unknown name, 'node'"),
        (["--formula", "(" * 501], "limit is 500"),
        (["--formula", ""], "cannot read"),
        (["--formula", "tp", "--order", "tp-dp-pp"], "give one of them"),
        (["--order", "tp-dp"], "leaves out pp"),
        (["--order", "tp-tp-dp-pp"], "has 'tp'"),
        (["--order", "tp-ep-pp-dp", "--ep", "2"], "Megatron refuses too"),
        (["--cp", "3"], "TP 4 x CP 3 x PP 2 = 24 does not divide the world of 16"),
        (["--ep", "8"], "ETP is TP unless --etp is given"),
        (["--preset", "vllm", "--ep", "2"], "whole stage of 8"),
        (["--world", "99999999"], "past the limit"),
    ],
)
def test_refusals_name_the_cause(arguments, message):
    result = layout("--world", "16", "--tp", "4", "--pp", "2", *arguments)
    assert result.exit_code == 2
    assert message in result.output


@given(st.lists(st.sampled_from([*"()+-*%^ 012.,", "//", "tp", "dp", "ep", "TP", "DP", "x", "\0"]), max_size=12))
def test_any_formula_gives_a_layout_or_a_refusal(words):
    try:
        found = Layout(LayoutOptions(tp=2, formula="".join(words)), 4)
    except UsageError:
        return
    assert sorted(itertools.chain(*found.groups("tp"))) == [0, 1, 2, 3]


def test_groups_that_cross_a_node_are_shown():
    output = layout("--world", "16", "--tp", "4", "--pp", "2", "--gpus-per-node", "8").output
    assert "tp: 4 groups of 4 ranks; none crosses a node" in output
    assert "0: [0, 8]  crosses nodes 0,1" in output
    assert "Warning" not in output
    assert "NVLink" in layout("--world", "16", "--tp", "16", "--gpus-per-node", "8").output
