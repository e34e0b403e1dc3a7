"""The libraries' settings as a rank on this host gets them."""

import os
import re

from collbench.hosts.system import System, read
from collbench.results.privacy import storable


def settings_in_force(system: System) -> dict[str, str]:
    """The environment wins over the user's file, and that over the system's."""
    own_file = os.environ.get("NCCL_CONF_FILE") or f"{os.environ.get('HOME', '')}/.nccl.conf"
    settings = dict(os.environ)
    for name in (own_file, "/etc/nccl.conf"):
        for key, value in re.findall(r"^(\w+)=(.*)", read(system.path(name)) or "", re.MULTILINE):
            settings.setdefault(key, value.strip())
    return storable(settings)


def hca_allows(setting: str, device: str, port: int | None) -> bool:
    """NCCL_IB_HCA lists prefixes of names, each with an optional port. "^" excludes them, and "=" wants whole names."""
    excludes, exact = setting.startswith("^"), setting.removeprefix("^").startswith("=")
    entries = [entry.split(":") for entry in setting.lstrip("^=").split(",") if entry]
    listed = any(
        (device == name if exact else device.startswith(name)) and rest[:1] in ([], [str(port)])
        for name, *rest in entries
    )
    return not entries or listed != excludes
