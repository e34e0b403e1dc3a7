"""Replaces every collective by one of two steps, the first of which blocks the host. Installed by importing it."""

import time

import support.simulated_gpu as gpu
from collbench.workloads.collectives import steps
from collbench.workloads.step import Mismatch, Step


class Timed(Step):
    def __init__(self, name, microseconds, blocks_host, wrong=False):
        self.name, self.size_bytes, self.bus_bytes, self.blocks_host = name, 1000, 500, blocks_host
        self.algorithm_bytes = 1000
        self._seconds, self._wrong = microseconds / 1e6, wrong

    def prepare(self, count):
        time.sleep(0.02)  # which must not be timed
        return [self._call] * count

    def check(self):
        return Mismatch(1, "as planned") if self._wrong else None

    def _call(self):
        gpu.launch(self._seconds, 20)
        if self.blocks_host:
            gpu.stream.synchronize()


def steps_for(case, comm, pool):
    return [Timed("first", 3000, True), Timed("second", 50, False, wrong=case.size_bytes == 16)]


steps.steps_for = steps_for
