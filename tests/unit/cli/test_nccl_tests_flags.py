import random
import shlex

import pytest

from collbench.cli import run
from collbench.cli.options import pick
from collbench.core.errors import UsageError
from collbench.core.series import describe, sweep_of
from collbench.launchers.layout import Layout, LayoutOptions
from collbench.launchers.split import Split
from collbench.measure.method import Method
from collbench.plans.sweep import plan_sweep

# Every option in nccl-tests' src/common.cu but -J, with a value that collbench can follow.
FLAGS = (
    "t nthreads 2; g ngpus 2; b minbytes 16; e maxbytes 1K; i stepbytes 1M; f stepfactor 4; n iters 7; m agg_iters 1; "
    "w warmup_iters 3; N run_cycles 2; p parallel_init 1; c check 0; o op max; d datatype half; r root 1; "
    "z blocking 3; y stream_null 0; G cudagraph 2; C report_cputime 0; S report_timestamps 0; a average 3; "
    "R local_register 0; x cta_policy 0; D device_implementation 0; V device_cta_count 16; M memory 0; u unalign 0; "
    "I per_iter_timing 0; K per_iter_skip 0; H host_rma_implementation 0; U tuning 1; T timeout 9"
)


def asked(arguments):
    given = run.command.make_context("run", shlex.split(arguments)).params
    sweep = run.benchmark_of(given)
    sweep.validate(4, None)
    return sweep.options, pick(Method, given), given["timeout_seconds"], given.get("ranks_per_process")


def cases(arguments):
    (round_,) = plan_sweep(asked(arguments)[0], Layout(LayoutOptions(), 4), ["world"], None)
    return round_.cases


@pytest.mark.parametrize("flag", FLAGS.split("; "))
def test_a_flag_means_the_same_in_each_of_its_forms(flag):
    short, long, value = flag.split()
    forms = (f"-{short} {value}", f"-{short}{value}", f"--{long} {value}", f"--{long}={value}")
    first, *others = (asked(f"--op reduce_perf {form}") for form in forms)
    assert others == [first] * 3
    assert first[0].ops == ("reduce",)


@pytest.mark.parametrize(
    ("arguments", "sizes"),
    [
        ("-b 1K -e 3K -i 1K", [1, 2, 3]),
        ("-b 1M -e 3M -f 1", [1024, 2048, 3072]),
        ("-b 1K -e 4K -i 1K -f 2", [1, 2, 4]),
        ("-b 1K -e 2K -N 2", [1, 2, 1, 2]),
    ],
)
def test_sizes(arguments, sizes):
    assert [case.size_bytes / 1024 for case in cases(arguments)] == sizes


def test_a_line_may_begin_with_its_program():
    assert asked("./build/all_gather_perf_mpi -b 8") == asked("--op all_gather -b 8")


def test_every_root_repeats_only_the_ops_that_have_one():
    assert [case.root for case in cases("--op all_reduce,gather --sizes 1K -r all")] == [None, 0, 1, 2, 3]


def test_each_method_is_a_series_of_its_own():
    (case,) = cases("--sizes 1K")
    methods = (asked(flags)[1].on_device(is_cpu=False) for flags in ("", "-n 20", "-n 5", "-w 5", "-c 0", "-G 1"))
    assert len({describe(sweep_of(method.row_of(case, "nccl"))) for method in methods}) == 6
    assert asked("-g 1 -c 1 -N 1 -G 0 -z 0 -T 0 -f 2")[1:] == asked("--check 1")[1:]


@pytest.mark.parametrize(
    ("arguments", "advice"),
    [
        ("-R 2", "buffers=symmetric"),
        ("-z 1", "--mode isolated"),
        ("-m 4", "Multiply -n"),
        ("-x 2", "NCCL_CTA_POLICY"),
        ("-J out.json", "--json > out.json"),
        ("-N 0", "audit --duration"),
        ("-G 1 -z 3", "give one of them"),
        ("-G 1000 -n 1000", "the most is 100,000"),
        ("-b 8 -e 8G -i 8", "at most 20,000 sizes"),
        ("-N 2 --vary sms=2", "leave out -N"),
    ],
)
def test_a_flag_that_cannot_carry_over_says_what_to_do(arguments, advice):
    with pytest.raises(UsageError, match=advice):
        asked(arguments)


@pytest.mark.parametrize("arguments", ["-a 1", "-C 1", "-I 1", "-n 5 --budget 1", "-w 0", "-f 2 -i 1K"])
def test_a_flag_without_effect_warns(arguments):
    assert len(asked(arguments)[0].warnings) == 1


@pytest.mark.parametrize(
    ("name", "value", "arguments", "advice"),
    [
        ("SPLIT", "MOD 0", "", "with a count"),
        ("SPLIT", "XOR 1", "", "write AND or OR"),
        ("SPLIT", "DIV 3", "", "groups of 1 and 3"),
        ("SPLIT_MASK", "0x7", "", "groups of 1:"),
        ("SPLIT_MASK", "seven", "", "hexadecimal"),
        ("SPLIT_MASK", "1", "--tp 2", "makes the groups"),
        ("MIN_BW", "fast", "", "NCCL_TESTS_MIN_BW: 'fast'"),
        ("DEVICE", "3", "", "CUDA_VISIBLE_DEVICES"),
        ("COMM_RANK", "0", "", "WORLD_SIZE"),
        ("ALLTOALLV_SPREAD", "0.5", "--op alltoallv_perf", "--skew"),
    ],
)
def test_no_variable_is_ignored(monkeypatch, name, value, arguments, advice):
    monkeypatch.setenv(f"NCCL_TESTS_{name}", value)
    with pytest.raises(UsageError, match=advice):
        asked(arguments)


def test_the_spellings_of_a_split_agree():
    def groups(world, **variables):
        return Split.read({f"NCCL_TESTS_{name}": value for name, value in variables.items()}, 1).groups(world)

    choose = random.Random(0)
    for _ in range(20):
        gpus, nodes = 2 ** choose.randint(1, 5), choose.randint(2, 9)
        world, mask = gpus * nodes, gpus - 1
        rails = [list(range(rail, world, gpus)) for rail in range(gpus)]
        assert groups(world, SPLIT_MASK=f"{mask:x}", SPLIT="DIV 2") == rails
        for rule in (f"AND {mask:#x}", f"&{mask:#b}", f"and 0{mask:o}", f"MOD {gpus}", f"%{gpus}"):
            assert groups(world, SPLIT=rule) == rails
        for rule in (f"OR {mask:#x}", f"|{mask}", f"DIV {gpus}", f"/ {gpus}"):
            assert groups(world, SPLIT=rule) == [list(range(first, first + gpus)) for first in range(0, world, gpus)]
