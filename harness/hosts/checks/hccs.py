"""The links between a host's NPUs."""

from collbench.hosts.host import Host, Note, Notes
from collbench.hosts.system import find


def check(host: Host) -> Notes:
    commands = [("npu-smi", "info", "-t", "hccs", *npu.selector) for npu in host.npus]
    for npu, command, listing in zip(host.npus, commands, host.system.run_each(commands), strict=True):
        health = find(r"hccs health status *: *(\w+)", listing)
        if health is None:
            yield Note("not checked", "npu-smi shows no HCCS state", npu)
        elif health == "OK":
            yield Note("ok", "healthy", npu)
        else:
            yield Note("warning", f"HCCS health is {health}. See {' '.join(command)}", npu)
