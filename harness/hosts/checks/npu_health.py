"""What each NPU says of itself, and the Ascend software beside it."""

import os

from collbench.hosts.host import Fact, Host, Note, Notes, variety
from collbench.hosts.system import find, read

_TOOLKITS = ("/usr/local/Ascend/cann", "/usr/local/Ascend/ascend-toolkit/latest")


def check(host: Host) -> Notes:
    for npu in host.npus:
        advice = f"See npu-smi info -t health {' '.join(npu.selector)}"
        if npu.health == "OK":
            yield Note("ok", f"{npu.model}, healthy", npu)
        else:
            yield Note("fault" if npu.health == "Critical" else "warning", f"health is {npu.health}. {advice}", npu)
    yield Fact("NPU model", variety(npu.model for npu in host.npus))
    for part in ("driver", "firmware"):
        yield Fact(f"NPU {part}", _version(read(host.system.path(f"usr/local/Ascend/{part}/version.info"))))
    homes = [home] if (home := os.environ.get("ASCEND_HOME_PATH")) else _TOOLKITS
    files = (file for home in homes for file in sorted(host.system.path(home).glob("*/ascend_toolkit_install.info")))
    yield Fact("CANN", next((_version(read(file)) for file in files), None))


def _version(text: str | None) -> str | None:
    return find(r"^version=(.+)", text)
