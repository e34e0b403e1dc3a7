"""RDMA pins its buffers, and fails past this limit."""

from collbench.core.units import format_size
from collbench.hosts.host import Host, Note, Notes
from collbench.hosts.system import find, read


def check(host: Host) -> Notes:
    if not host.busy_ports:
        return
    limit = find(r"^Max locked memory +(\d+|unlimited)", read(host.system.path("proc/self/limits")))
    if limit is None:
        yield Note("not checked", "/proc/self/limits cannot be read")
    elif limit == "unlimited":
        yield Note("ok", "unlimited")
    else:
        advice = "Make it unlimited, and keep Slurm from propagating MEMLOCK"
        yield Note("warning", f"locked memory is limited to {format_size(int(limit))}. {advice}")
