"""The installed wheel beside a CUDA build of torch, with no GPU. Only `make check-torch` runs this."""

import ast
import ctypes
import json
import mmap
import re
import subprocess
import sys
from functools import cache
from importlib import metadata
from pathlib import Path

import pynvml
import pytest
import torch
import torch.distributed as dist
from cuda.bindings import driver

import collbench as package
from collbench.backends.discovery import gpu_is_present
from collbench.backends.nccl.adapter import loaded_version
from support.commands import CHECKOUT, TESTS, Launch, collbench, stand_in
from support.library_uses import Uses, defined_in, imported

PACKAGE = Path(package.__file__).parent
SITE = Path(torch.__file__).parent.parent
SOURCES = {str(path.relative_to(PACKAGE)): path.read_text() for path in sorted(PACKAGE.rglob("*.py"))}
STAND_INS = {
    path.name: path.read_text() for path in sorted(TESTS.glob("support/simulated_*.py")) if "ascend" not in path.name
}
# torch_npu adds to torch what these use.
ASCEND = re.compile(r"npu|hccl|mc2|ascend")
GPU_PATH = re.compile(r"torch\.cuda|torch\.profiler|pynvml|cuda\.bindings")
# These hold values of other libraries too, so only a value that can be followed is checked there.
WITH_OTHER_LIBRARIES = (
    "backends/deepep/",
    "backends/deepgemm/",
    "backends/nccl_ep/",
    "backends/mpi/",
    "backends/discovery.py",
    "hosts/checks/nccl_features.py",
)
ALIASES = {"self.runtime": torch.cuda}
# What the libraries return with no type that says so. A use of any other class fails until it is added here.
HANDED_OUT = (
    *(torch.cuda.Event, torch.cuda.Stream, torch.cuda.CUDAGraph, torch.profiler.profile),
    *(dist.ProcessGroupNCCL, dist.ProcessGroup, dist.Work, torch.Tensor),
    driver.CUDA_KERNEL_NODE_PARAMS,
    *(kind for kind in vars(pynvml).values() if isinstance(kind, type) and issubclass(kind, ctypes.Structure)),
)


@cache
def libnccl():
    return ctypes.CDLL(str(next(SITE.glob("nvidia/nccl/lib/libnccl.so*"))))


def own_names(name):
    """What the module, and those of ours that it imports, can account for; and the functions of libnccl."""
    reached = [name]
    for each in reached:
        for _, path in imported(ast.parse(SOURCES[each])):
            module = path.removeprefix("collbench.").replace(".", "/")
            files = (
                [f"{each}{end}" for each in (module, module.rpartition("/")[0]) for end in (".py", "/__init__.py")]
                if path.startswith("collbench.")
                else ()
            )
            reached += [file for file in files if file in SOURCES and file not in reached]
    exported = {function for function in re.findall(r"\.(nccl\w+)", SOURCES[name]) if hasattr(libnccl(), function)}
    return exported.union(*(defined_in(SOURCES[each]) for each in reached))


def uses(name, source):
    on_gpu_path = name in SOURCES and GPU_PATH.search(source) and not name.startswith(WITH_OTHER_LIBRARIES)
    return Uses(source, ALIASES, HANDED_OUT, own_names(name) if on_gpu_path else None)


def variables_in(source):
    """As patterns, since part of a name may be filled in."""
    tree, found = ast.parse(source), set()
    for node in ast.walk(tree):
        parts = node.values if isinstance(node, ast.JoinedStr) else [node]
        if isinstance(node, ast.JoinedStr | ast.Constant):
            found.add("".join(str(part.value) if isinstance(part, ast.Constant) else "\0" for part in parts))
        found.add(node.arg or "" if isinstance(node, ast.keyword) else "")
    names = [name for name in found if re.fullmatch(r"(TORCH|NCCL)_[A-Z0-9_\0]*[A-Z0-9]", name)]
    return {name.replace("\0", "[A-Z]+") for name in names if not name.startswith("TORCH_HCCL")}


@cache
def variables_read(prefix):
    files = {
        "NCCL": [Path(libnccl()._name)],
        "TORCH": [SITE / "torch" / name for name in ("lib/libtorch_cuda.so", "lib/libc10.so", "__init__.py")],
    }
    names = set()
    for path in files[prefix]:
        with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as contents:
            names.update(re.findall(prefix.encode() + rb"_[A-Z0-9_]+", contents))
    return [name.decode() for name in names]


def unread_variables(source):
    return [
        name
        for name in sorted(variables_in(source))
        if not name.startswith("NCCL_TESTS_")  # nccl-tests' own
        and not any(re.fullmatch(name, read) for read in variables_read(name.partition("_")[0]))
    ]


def test_the_wheel_was_installed_and_replaces_nothing():
    assert PACKAGE.parent == CHECKOUT / "build" / "site"
    assert torch.version.cuda and dist.is_nccl_available()
    pip = "pip install --quiet --dry-run --no-index --no-build-isolation --report -"
    report = json.loads(subprocess.check_output([sys.executable, "-m", *pip.split(), CHECKOUT]))
    assert [each["metadata"]["name"] for each in report["install"]] == ["collbench"]


def test_every_attribute_and_call_is_real():
    problems, checked = [], set()
    for name, source in (SOURCES | STAND_INS).items():
        if not ASCEND.search(name):
            found = uses(name, source)
            problems += [f"{name}: {problem}" for problem in found.problems]
            checked |= found.checked
    assert not problems, "\n".join(problems)
    assert {"L2_cache_size", "register_mem_pool", "capture_begin", "gridDimX", "mem_get_info", "cliqueId"} <= checked


@pytest.mark.parametrize(
    ("right", "wrong"),
    [
        ("torch.cuda._sleep", "torch.cuda._slep"),
        ("properties.L2_cache_size", "properties.l2_cache_size"),
        ("keep_graph=", "keep_graphs="),
        ('"raw_cuda_graph"', '"raw_graph"'),
        ("runtime.mem_get_info", "runtime.get_mem_info"),
        ("enable_timing=", "timing="),
        ("capture_error_mode=", "error_mode="),
        (".elapsed_time(", ".elapsed("),
        (".mem_allocator", ".allocator_of"),
        ('"symm"', '"symmetric"'),
        (".ncclGetVersion", ".ncclVersion"),
        ("activities=", "activity="),
        (".export_chrome_trace", ".export_trace"),
        ("cuGraphGetNodes(graph)", "cuGraphGetNodes()"),
        (".gridDimY", ".gridY"),
        (".clusterUuid", ".clusterUUID"),
        ("nvmlDeviceGetNvLinkState, handle, link", "nvmlDeviceGetNvLinkState, handle"),
        ("world_size=self", "size=self"),
    ],
)
def test_a_misspelt_attribute_or_a_wrong_call_is_found(right, wrong):
    name = next(name for name, source in SOURCES.items() if right in source and not ASCEND.search(name))
    assert uses(name, SOURCES[name].replace(right, wrong)).problems


def test_every_variable_is_one_that_torch_or_nccl_reads():
    assert {name: unread for name, source in SOURCES.items() if (unread := unread_variables(source))} == {}
    assert {"NCCL_MAX_CTAS", "TORCH_NCCL_BLOCKING_WAIT"} <= set().union(*map(variables_in, SOURCES.values()))
    misspelt = ["NCCL_MAX_CTA", "TORCH_NCCL_BLOCKING"]
    assert unread_variables(repr(misspelt)) == misspelt


def test_the_loaded_nccl_tells_its_version():
    (wheel,) = (each for each in metadata.distributions() if each.name.startswith("nvidia-nccl"))
    assert ".".join(map(str, loaded_version())) == wheel.version


def test_the_stand_in_offers_nothing_that_the_libraries_lack():
    program = [sys.executable, "-m", "support.stand_in_differences"]
    found = Launch("support.simulated_gpu", program).finish().json
    assert {"Event", "CUDAGraph", "all_reduce", "cuGraphGetNodes"} <= set(found["replaced"])
    assert found["problems"] == []


@pytest.mark.skipif(gpu_is_present(), reason="this host has a GPU")
def test_with_no_gpu_auto_takes_gloo_and_nccl_is_refused():
    program = [Path(sys.prefix) / "bin" / "collbench"]
    run = collbench("run -e 8 --budget 0.02 --json", program=program)
    assert {(row["backend"], row["status"]) for row in run.rows} == {("gloo", "ok")}
    assert "Warning" not in run.stderr
    assert "NCCL needs a GPU, and there is none" in collbench("run --backend nccl", 2, program=program).stderr


@pytest.mark.parametrize("options", ["--op all --mode graph", "--vary buffers=plain,registered"])
def test_collectives_run_on_the_stand_in(options):
    run = collbench(f"run -b 1K -e 1K --budget 0.01 --json {options}", program=stand_in("simulated_gpu"))
    assert {(row["backend"], row["status"]) for row in run.rows} == {("nccl", "ok")}
    assert "Warning" not in run.stderr


def test_moe_runs_on_the_stand_in():
    arguments = "moe --tokens 4 --hidden 2048 --experts 4 --topk 2 --budget 0.001 --json"
    rows = collbench(arguments, program=stand_in("simulated_deepep"), env={"SIMULATED_DEEPEP": "2.1.0"}).rows
    assert {(row["backend"], row["status"]) for row in rows} == {
        (name, "ok") for name in ("alltoall", "deepep-v1", "deepep-v2")
    }
