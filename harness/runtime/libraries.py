"""Which of the dispatchers' own libraries the hosts have."""

import sys
from collections.abc import Iterable, Sequence

from collbench.backends.catalog import DISPATCHERS
from collbench.backends.discovery import Libraries, LibraryProbe
from collbench.backends.dispatcher_spec import OptionalLibrary
from collbench.core.errors import CollbenchError
from collbench.launchers.processes import in_child

# The whole look at a host has the set-up deadline, and must go on after each library has hung.
_SHARE_OF_DEADLINE = 1 / 3


def probe_libraries(dispatchers: Iterable[str], setup_seconds: float) -> Libraries:
    """It belongs in a child process."""
    libraries = dict.fromkeys(filter(None, (DISPATCHERS[name].library for name in dispatchers)))
    return {library.module: _probe_apart(library, setup_seconds * _SHARE_OF_DEADLINE) for library in libraries}


def on_every_host(hosts: Sequence[Libraries]) -> Libraries:
    """A problem on one host is a problem for all."""
    modules = {module for libraries in hosts for module in libraries}
    return {module: _agreed(module, [each[module] for each in hosts if module in each]) for module in modules}


def _agreed(module: str, probes: list[LibraryProbe]) -> LibraryProbe:
    versions = sorted({each.version for each in probes if each.version})
    if len(versions) > 1:  # ranks with different kernels would hang each other
        return LibraryProbe(f"{module} differs between hosts: {', '.join(versions)}")
    return next((each for each in probes if each.problem), probes[0])


def _probe_apart(library: OptionalLibrary, seconds: float) -> LibraryProbe:
    """An import can crash or hang, and that must not stop what can run without it."""
    if library.module in sys.modules:  # it has started its driver, which a fork could not use
        return library.probe()
    try:
        return in_child(library.probe, f"{library.module} cannot be used: loading it", seconds)
    except CollbenchError as error:
        return LibraryProbe(str(error))
