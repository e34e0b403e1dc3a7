"""Whether RoCE ports signal congestion, and react to it."""

from collbench.core.naming import spans
from collbench.hosts.host import Fact, Host, Note, Notes, variety
from collbench.hosts.system import read

_ROLES = ("roce_np", "roce_rp")  # the receiver that notifies, and the sender that reacts


def check(host: Host) -> Notes:
    settings = []
    for name in host.roce_interfaces:
        folder = host.system.path(f"sys/class/net/{name}/ecn")
        flags = [{read(folder / role / "enable" / str(priority)) for role in _ROLES} for priority in range(8)]
        if any(None in both for both in flags):
            yield Note("not checked", "the driver does not show ECN in sysfs", name)
        elif priorities := spans(priority for priority, both in enumerate(flags) if both == {"1"}):
            settings.append(f"on for priority {priorities}")
            yield Note("ok", settings[-1], name)
        else:
            settings.append("off")
            yield Note("warning", "ECN is off, so congestion ends in pauses or drops. See ecn/ in its sysfs", name)
    yield Fact("ECN", variety(settings), judged=True)
