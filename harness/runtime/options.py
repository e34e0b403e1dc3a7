"""The options that every measuring command has."""

from dataclasses import dataclass
from pathlib import Path

from collbench.measure.method import Method

KEEP_ALIVE_SECONDS = 3.0


@dataclass(frozen=True)
class JobOptions:
    backend: str
    ranks: int | None
    share_device: bool | None  # None: only when alone on a machine with one GPU
    method: Method
    timeout_seconds: float  # without progress
    setup_seconds: float  # for joining, opening a device, setting up a communicator, or a step's first calls
    debug: bool
    out: Path
    json: bool
    ranks_per_process: int | None = None  # None: as the launcher says

    @property
    def silence_seconds(self) -> float:
        """After which a supervisor gives rank 0 up. That may miss several keep-alives while it writes its results."""
        return max(self.timeout_seconds, 4 * KEEP_ALIVE_SECONDS)
