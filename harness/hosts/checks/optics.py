"""The flags of optical modules. They latch, so they only warn."""

import re

from collbench.core.naming import some
from collbench.hosts.host import Host, Note, Notes

_FLAG = re.compile(r"^\s*(.*\b(?:alarm|warning)\b.*?)\s*: (On|Off)\s*$", re.MULTILINE)


def check(host: Host) -> Notes:
    for port in host.busy_ports:
        flags = _FLAG.findall((port.interface and host.system.run("ethtool", "-m", port.interface)) or "")
        if raised := [" ".join(name.split()) for name, state in flags if state == "On"]:
            yield Note("warning", f"{some(raised)}. Clean the fibre, or replace the module", port)
        elif flags:
            yield Note("ok", "no alarm", port)
        else:
            yield Note("not checked", "needs ethtool -m, run as root, and an optical module", port)
