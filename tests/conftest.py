import os
from pathlib import Path

import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")

HARDWARE = {"gpu": ("an NVIDIA GPU", "nvidia[0-9]*"), "npu": ("an Ascend NPU", "davinci[0-9]*")}


def pytest_addoption(parser):
    parser.addoption("--require-hardware", action="store_true", help="Fail the tests whose hardware is absent.")
    parser.addoption("--rehearse", action="store_true", help="Run the GPU tests on the stand-in.")
    parser.addoption("--nccl-tests", type=_absolute, help="The folder of nccl-tests' programs, built with MPI.")
    parser.addoption("--mpirun", default="mpirun", help="The command that starts them.")
    parser.addoption("--nccl-tuner", type=_absolute, help="NCCL's example tuner, with the change in docs/tuning.md.")
    parser.addoption("--deepep-test", type=_absolute, help="tests/elastic/test_ep.py of the installed DeepEP.")


def _absolute(text):
    return Path(text).absolute()


def pytest_itemcollected(item):
    if item.path.is_relative_to(Path(__file__).parent / "unit"):
        item.add_marker("quick")


def pytest_runtest_setup(item):
    if item.config.option.rehearse and item.get_closest_marker("gpu"):
        return
    for marker, (what, device) in HARDWARE.items():
        if item.get_closest_marker(marker) and not any(Path("/dev").glob(device)):
            (pytest.fail if item.config.option.require_hardware else pytest.skip)(f"needs {what}")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item, call):
    report = yield
    excused = any(map(item.get_closest_marker, HARDWARE)) or "needs ../shared/data" in str(report.longrepr)
    if report.skipped and os.environ.get("CI") and not excused:
        report.outcome = "failed"
        report.longrepr = f"in CI only tests that need an accelerator may skip: {report.longrepr[2]}"
    return report


@pytest.fixture(autouse=True)
def _in_a_folder_of_its_own(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in list(os.environ):
        if name.startswith(("SLURM", "PMI", "OMPI_COMM", "MASTER_", "PET_", "JOB_COMPLETION")) or name in (
            "RANK",
            "WORLD_SIZE",
            "LOCAL_RANK",
        ):
            monkeypatch.delenv(name)
