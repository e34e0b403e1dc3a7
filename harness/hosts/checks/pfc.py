"""Priority flow control on RoCE ports. Some fabrics are lossy by design, so it only warns."""

from collbench.core.naming import spans
from collbench.hosts.host import Fact, Host, Note, Notes, variety
from collbench.hosts.system import find


def check(host: Host) -> Notes:
    listings = host.system.run_each(("mlnx_qos", "-i", name) for name in host.roce_interfaces)
    settings = set()
    for name, listing in zip(host.roce_interfaces, listings, strict=True):
        flags = find(r"^\s*enabled((?:[ \t]+[01]){8})", listing)
        if flags is None:
            yield Note("not checked", "needs mlnx_qos", name)
            continue
        priorities = spans(priority for priority, flag in enumerate(flags.split()) if flag == "1")
        trust = find(r"Priority trust state: (\w+)", listing)
        setting = (f"on for priority {priorities}" if priorities else "off") + (f", trusting {trust}" if trust else "")
        settings.add(setting)
        if priorities:
            yield Note("ok", setting, name)
        else:
            yield Note("warning", "PFC is off. Turn it on, unless the fabric is meant to be lossy", name)
    if len(settings) > 1:
        yield Note("warning", f"the ports differ: {' or '.join(sorted(settings))}. See mlnx_qos")
    yield Fact("PFC", variety(settings), judged=True)
