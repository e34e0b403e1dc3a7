"""Gives a real launch steady figures. SLOW="3,1" slows three sizes threefold in the first run, and not in a repeat."""

import os

from collbench.runtime.coordinator import Coordinator

SLOW_SIZES = (2048, 4096, 8192)


def record(self, rows, real=Coordinator._record):
    factor = float(os.environ.get("SLOW", "1,1").split(",")[bool(self._info.repeats)])
    for row in rows:
        if row.status == "ok":
            row.time_us = 100 * (factor if row.size_bytes in SLOW_SIZES else 1)
    real(self, rows)


Coordinator._record = record
