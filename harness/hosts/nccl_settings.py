"""The libraries' settings as a rank on this host gets them."""

import os

from collbench.backends.nccl.conf import with_conf_files
from collbench.core.privacy import storable
from collbench.hosts.amd_gpus import find_amd_gpus
from collbench.hosts.system import System


def settings_in_force(system: System) -> dict[str, str]:
    return storable(with_conf_files(os.environ, root=system.root, library="rccl" if find_amd_gpus(system) else "nccl"))


def hca_allows(setting: str, device: str, port: int | None) -> bool:
    """NCCL_IB_HCA lists prefixes of names, each with an optional port. "^" excludes them, and "=" wants whole names."""
    excludes, exact = setting.startswith("^"), setting.removeprefix("^").startswith("=")
    entries = [entry.split(":") for entry in setting.lstrip("^=").split(",") if entry]
    listed = any(
        (device == name if exact else device.startswith(name)) and rest[:1] in ([], [""], [str(port)])
        for name, *rest in entries
    )
    return not entries or listed != excludes
