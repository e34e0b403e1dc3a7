"""The pods that Kubernetes, JobSet and Kubeflow Trainer make of the manifests in kubernetes/."""

import re
from typing import NamedTuple

import yaml

from support.commands import CHECKOUT

MANIFESTS = sorted(path.name for path in CHECKOUT.glob("kubernetes/*.yaml"))


class Pod(NamedTuple):
    hostname: str
    dns_name: str | None
    container: dict
    environment: dict[str, str]


def documents(manifest):
    return list(yaml.safe_load_all((CHECKOUT / "kubernetes" / manifest).read_text()))


def pods(manifest, nodes):
    kinds = {each["kind"]: each for each in documents(manifest)}
    name, job, is_published = _job(kinds)
    assert job["completionMode"] == "Indexed" and job["completions"] == job["parallelism"] == len(nodes)
    spec = job["template"]["spec"]
    (container,) = spec["containers"]
    for index, node in enumerate(nodes):
        fields = {
            "spec.nodeName": node,
            "metadata.labels['batch.kubernetes.io/job-name']": name,
            "metadata.annotations['batch.kubernetes.io/job-completion-index']": str(index),
        }
        known = {}
        for each in container["env"]:
            if each.get("valueFrom", {}).get("secretKeyRef", {}).get("optional"):
                continue
            text = each.get("value") or fields[each["valueFrom"]["fieldRef"]["fieldPath"]]
            known[each["name"]] = re.sub(r"\$\((\w+)\)", lambda match, known=known: known.get(match[1], match[0]), text)
        known |= {"JOB_COMPLETION_INDEX": str(index), "KUBERNETES_SERVICE_HOST": "127.0.0.1"}
        yield Pod(f"{name}-{index}", f"{name}-{index}.{spec['subdomain']}" if is_published else None, container, known)


def _job(kinds):
    """The Job's name and spec, and whether its pods get names in DNS."""
    if "TrainJob" in kinds:
        kinds = {"JobSet": _job_set_of(kinds["TrainJob"], kinds["TrainingRuntime"])}
    if job_set := kinds.get("JobSet"):
        name, (replicated,) = job_set["metadata"]["name"], job_set["spec"]["replicatedJobs"]
        job = replicated["template"]["spec"]
        job["template"]["spec"]["subdomain"] = name
        return f"{name}-{replicated['name']}-0", job, True
    if cron := kinds.get("CronJob"):
        name, job = f"{cron['metadata']['name']}-29989560", cron["spec"]["jobTemplate"]["spec"]
    else:
        name, job = kinds["Job"]["metadata"]["name"], kinds["Job"]["spec"]
    service, pod = kinds["Service"], job["template"]
    selects = service["spec"]["selector"].items() <= pod["metadata"]["labels"].items()
    is_headless = service["spec"]["clusterIP"] == "None"
    return name, job, selects and is_headless and service["metadata"]["name"] == pod["spec"]["subdomain"]


def _job_set_of(train_job, runtime):
    """As Trainer's torch plugin makes it."""
    name, trainer = train_job["metadata"]["name"], train_job["spec"]["trainer"]
    assert train_job["spec"]["runtimeRef"] == {"kind": runtime["kind"], "name": runtime["metadata"]["name"]}
    spec = runtime["spec"]["template"]["spec"]
    job = spec["replicatedJobs"][0]["template"]["spec"]
    job["completions"] = job["parallelism"] = trainer["numNodes"]
    (container,) = job["template"]["spec"]["containers"]
    assert container["name"] == "node"
    index = {"fieldRef": {"fieldPath": "metadata.annotations['batch.kubernetes.io/job-completion-index']"}}
    container["command"] = trainer["command"]
    container["env"] += [
        {"name": "PET_NNODES", "value": str(trainer["numNodes"])},
        {"name": "PET_NPROC_PER_NODE", "value": "auto"},
        {"name": "PET_NODE_RANK", "valueFrom": index},
        {"name": "PET_MASTER_ADDR", "value": f"{name}-node-0-0.{name}"},
        {"name": "PET_MASTER_PORT", "value": "29500"},
    ]
    return {"metadata": {"name": name}, "spec": spec}
