"""Every script in slurm/, submitted to a real Slurm."""

import base64
import gzip
import json
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from support.commands import CHECKOUT, TESTS, need, stored_info, wait_for
from support.network import Network
from support.slurm import PARTITION, Slurm

SCRIPTS = CHECKOUT / "slurm"
MBIT = 160
SMALL = "--backend gloo -b 1K -e 1K --budget 0.02 --json"
LAUNCHERS = pytest.mark.parametrize("launcher", ["srun", "torchrun"])


@pytest.fixture
def slurm():
    with Network([MBIT] * 4) as network, Slurm(network) as cluster:
        yield cluster


def submit(slurm, script, arguments="", nodes=2, folder=SCRIPTS, options="", **settings):
    env = {f"COLLBENCH_{name.upper()}": value for name, value in {"ranks_per_node": 1, **settings}.items()}
    return slurm.sbatch(f"-p {PARTITION} -N {nodes} {options} {shlex.quote(f'{folder}/{script}')} {arguments}", env)


def rows(job):
    return json.loads(job.stdout)["measurements"]


def page_data(history):
    packed = re.findall(r"H4sI[\w+/=]+", Path(history, "index.html").read_text())
    return "".join(gzip.decompress(base64.b64decode(each)).decode() for each in packed)


def program(name, body):
    path = Path(name).absolute()
    path.write_text(f"#!/bin/sh\n{body}\n")
    path.chmod(0o755)
    return path


def test_the_scripts_pass_shellcheck():
    need("shellcheck", "shellcheck")
    done = subprocess.run(["shellcheck", "-x", *SCRIPTS.iterdir()], cwd=CHECKOUT, capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (0, "")


@LAUNCHERS
def test_a_sweep_from_any_folder_with_its_arguments_kept_whole(slurm, launcher):
    folder, out = shutil.copytree(SCRIPTS, "site scripts"), "my runs/$(touch x);*"
    arguments = f"{SMALL} --out {shlex.quote(out)}"
    (row,) = rows(submit(slurm, "sweep.sbatch", arguments, folder=folder, launcher=launcher, ranks_per_node=2).finish())
    assert (row["status"], row["ranks"], row["hosts"]) == ("ok", [0, 1, 2, 3], ["node0", "node1"])
    assert stored_info(out)["launcher"] == launcher


@LAUNCHERS
def test_a_sweep_on_one_node(slurm, launcher):
    (row,) = rows(submit(slurm, "sweep.sbatch", SMALL, nodes=1, launcher=launcher).finish())
    assert (row["status"], row["ranks"]) == ("ok", [0, 1])


@pytest.mark.parametrize("asked", ["", "--gres=gpu:2", "--gpus-per-node=2"])
def test_each_of_a_nodes_gpus_gets_a_rank(asked):
    with Network([MBIT] * 2) as network, Slurm(network, gpus=2) as slurm:
        (row,) = rows(submit(slurm, "sweep.sbatch", SMALL, options=asked, ranks_per_node="").finish())
    assert row["ranks"] == [0, 1, 2, 3]
    assert '"CUDA_VISIBLE_DEVICES": "0,1"' in json.dumps(stored_info())


def test_torchrun_gets_all_the_gpus_of_the_tasks_that_it_stands_for():
    program("torchrun", 'echo "$CUDA_VISIBLE_DEVICES, ${SLURM_TRES_PER_TASK:-no share}: $*"')
    per_task = "--ntasks-per-node=2 --gpus-per-task=1"
    with Network([MBIT] * 2) as network, Slurm(network, gpus=2) as slurm:
        slurm.env["PATH"] = f"{Path.cwd()}:{slurm.env['PATH']}"
        for asked in (
            per_task,
            "--ntasks=4 --gpus-per-task=1",
            "--ntasks=4 --gpus=4 --gpus-per-task=1",
            "--gpus-per-node=2 --gpu-bind=single:1",
            "--gpus=4 --ntasks-per-gpu=1",
            # The form in which Slurm 23.11 and later hand the option to a step.
            f"{per_task} --export=ALL,SLURM_TRES_PER_TASK=gres/gpu=1",
        ):
            job = submit(slurm, "sweep.sbatch", options=asked, launcher="torchrun", ranks_per_node="").finish()
            assert len(re.findall("^0,1, no share: .* --nproc-per-node 2 ", job.stdout, re.M)) == 2, (asked, job.stdout)


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"launcher": "ssh"}, "not srun or torchrun"),
        ({"ranks_per_node": "x"}, "whole number"),
        ({"scripts": "/no"}, "/no"),
    ],
)
def test_a_bad_setting_is_named(slurm, settings, cause):
    assert cause in submit(slurm, "sweep.sbatch", **settings).finish(2).stderr


@pytest.mark.parametrize("nodes", [1, 2])
def test_an_image_is_handed_to_pyxis(slurm, nodes):
    # Debian has no pyxis, so this srun takes its options, sets its variables, and leaves the rest to the real one.
    take = f"""for word; do
      shift
      case $word in
        --container-*) echo "$word" >> taken;;
        collbench) set -- "$@" {sys.executable} -I {TESTS}/support/pyxis.py collbench;;
        *) set -- "$@" "$word";;
      esac
    done"""
    program("srun", f'{take}\nexec {shutil.which("srun")} "$@"')
    slurm.env["PATH"] = f"{Path.cwd()}:{slurm.env['PATH']}"
    job = submit(slurm, "sweep.sbatch", SMALL, nodes, image="site#bench:1", mounts="/data:/data").finish()
    assert rows(job)[0]["status"] == "ok"
    assert (stored_info()["launcher"] == "srun") == (nodes == 2)
    assert Path("taken").read_text().splitlines() == [
        "--container-image=site#bench:1",
        f"--container-mounts={Path.cwd()},/data:/data",
        f"--container-workdir={Path.cwd()}",
    ]


def test_the_ascend_script_asks_for_hccl_and_runs(slurm):
    assert "hccl" in submit(slurm, "ascend.sbatch").finish(2).stderr.lower()
    assert rows(submit(slurm, "ascend.sbatch", SMALL).finish())[0]["status"] == "ok"


@LAUNCHERS
def test_the_moe_benchmark(slurm, launcher):
    arguments = "--tokens 16 --hidden 64 --experts 8 --topk 2 --budget 0.02 --json"
    measured = rows(submit(slurm, "moe.sbatch", arguments, launcher=launcher).finish())
    assert {(row["status"], *row["hosts"]) for row in measured} == {("ok", "node0", "node1")}
    assert any(row["wire_bytes"] for row in measured)


@LAUNCHERS
def test_the_audit_passes_a_healthy_cluster(slurm, launcher):
    job = submit(slurm, "audit.sbatch", f"--link-rate {MBIT}Mbit --json", nodes=4, launcher=launcher).finish()
    assert json.loads(job.stdout)["verdict"] == "pass"


def test_the_audit_outlives_a_dead_node_and_names_it(slurm):
    job = submit(slurm, "audit.sbatch", f"--link-rate {MBIT}Mbit --timeout 10 --json", nodes=4)
    job.worker(2)
    slurm.kill_node(2)
    findings = json.loads(job.finish(1, 240).stdout)["findings"]
    assert [(each["kind"], each["hosts"]) for each in findings if each["severity"] == "fault"] == [("node", ["node2"])]


@LAUNCHERS
def test_a_first_night_starts_a_history_and_its_page(slurm, launcher):
    submit(slurm, "nightly.sbatch", SMALL, launcher=launcher).finish()
    assert "node[0-1]" in page_data("collbench-history")


def test_the_nightly_job_keeps_the_exit_code_that_torchrun_hides(slurm):
    Path("file").touch()
    job = submit(slurm, "nightly.sbatch", f"{SMALL} --report file/check.md", launcher="torchrun").finish(2)
    assert json.loads(job.stdout)["exit_code"] == 2


def test_the_nightly_job_fails_after_a_link_is_slowed_and_names_it(slurm):
    def night(expect):
        arguments = "--backend gloo --op all_reduce --sizes 512K,768K,1M"
        return submit(slurm, "nightly.sbatch", arguments, nodes=4, history="nights").finish(expect)

    for _ in range(4):
        night(0)
    earlier = set(Path("nights").glob("*/run.json"))
    slurm.network.shape(3, MBIT // 4)
    job = night(1)
    assert re.search(r"^regression .* slower in group 1 on node1, node3,", job.stdout, re.MULTILINE), job.stdout
    # The first slow sweep is only unconfirmed, and the second settles it.
    _, last = sorted(set(Path("nights").glob("*/run.json")) - earlier)
    assert last.parent.name in page_data("nights")


@pytest.mark.parametrize(("errors", "state"), [(0, "idle"), (3, "drain")])
def test_the_prolog_drains_a_node_with_a_fault(errors, state):
    gpu = (
        "import pynvml, support.recorded_nvml as nvml; nvml.install_nvml(nvmlDeviceGetHandleByIndex=str, "
        f"nvmlDeviceGetPciInfo=lambda _: pynvml.nvmlPciInfo_t(), nvmlDeviceGetTotalEccErrors=lambda *_: {errors})"
    )
    python = shlex.join([sys.executable, "-c", f"{gpu}; import collbench.__main__"])
    doctor = program("doctor", f'PYTHONPATH={TESTS} exec {python} "$@"')
    prolog = program("prolog", f"COLLBENCH={doctor} exec {SCRIPTS}/prolog.sh")
    with Network([MBIT]) as network, Slurm(network, settings=[f"Prolog={prolog}"]) as slurm:
        slurm.sbatch("--no-requeue --wrap true").finish(None if errors else 0)
        wait_for(lambda: slurm.ask("sinfo --noheader --format=%t").strip() == state, 20)
        assert ("uncorrected ECC errors" in slurm.log("node0")) == bool(errors)


def test_the_prolog_drains_no_node_for_a_broken_install():
    broken = program("broken", "echo 'ImportError: no collbench' >&2; exit 1")
    said = subprocess.check_output([SCRIPTS / "prolog.sh"], env={"COLLBENCH": broken}, text=True)
    assert "not checked (exit 1): ImportError" in said
