"""Each manifest's command, with its variables, in pods made of namespaces."""

import json
from pathlib import Path

from support.commands import COLLBENCH, Launch, stand_in
from support.network import Network
from support.pods import pods

NODES = ["gpu-a", "gpu-b"]
SMALL = "-b 1K -e 2K --budget 0.02"


def launch(manifest, options, expect, program=COLLBENCH, mbit=(1000, 1000), **env):
    made = list(pods(manifest, NODES))
    with Network(mbit) as network:
        names = [f"{network.address(host)} {pod.dns_name}" for host, pod in enumerate(made)]
        launches = []
        for host, pod in enumerate(made):
            # A pod's bare name is known only to itself, and the command is its process 1.
            hosts = Path(f"hosts{host}").absolute()
            hosts.write_text("\n".join([*names, f"{network.address(host)} {pod.hostname}", "127.0.0.1 localhost\n"]))
            network.run(network._pids[host], f"hostname {pod.hostname}", f"mount --bind {hosts} /etc/hosts")
            first, *arguments = pod.container["command"]
            assert first == "collbench"
            volumes = {each["mountPath"]: f".{each['mountPath']}" for each in pod.container["volumeMounts"]}
            command = [*network.on(host), "unshare", "--pid", "--fork", "--mount-proc", *program]
            command += [volumes.get(each, each) for each in arguments]
            launches.append(Launch(options, program=command, env=pod.environment | env))
        pod_0, _ = (each.finish(expect) for each in launches)
    return pod_0


def places(run):
    return [(each["host"], each["local_rank"]) for each in run["seats"]]


def test_an_indexed_job():
    run = launch("job.yaml", f"{SMALL} --json", 0).json
    assert (run["launcher"], places(run)) == ("kubernetes", [("gpu-a", 0), ("gpu-b", 0)])
    assert [row["status"] for row in run["measurements"]] == ["ok", "ok"]


def test_a_train_job_starts_a_rank_for_each_gpu():
    run = launch("trainjob.yaml", f"{SMALL} --json", 0, stand_in("simulated_gpu"), SIMULATED_GPUS=2).json
    assert places(run) == [(node, gpu) for node in NODES for gpu in range(2)]
    assert len({each["device_uuid"] for each in run["seats"]}) == 4


def test_a_job_set_audits_its_nodes_by_name():
    assert {pod.environment["PET_NPROC_PER_NODE"] for pod in pods("jobset.yaml", NODES)} == {"8"}
    # Of those eight, two cores can carry two.
    options = "--size 1M --link-rate 1Gbit --json"
    audit = launch("jobset.yaml", options, 1, mbit=(1000, 100), PET_NPROC_PER_NODE=2).json
    assert {host for finding in audit["findings"] for host in finding["hosts"]} == set(NODES)


def test_the_cron_job_keeps_a_history_and_its_page():
    launch("nightly.yaml", SMALL, 0)
    (stored,) = Path("history").glob("*/run.json")
    assert places(json.loads(stored.read_text())) == [("gpu-a", 0), ("gpu-b", 0)]
    assert Path("history/index.html").exists()
