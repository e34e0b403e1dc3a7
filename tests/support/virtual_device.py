"""One rank's GPU on a virtual clock, under the real workloads and timing loop. Nothing waits, and no data moves."""

import math
from collections import Counter
from contextlib import contextmanager
from functools import partial
from types import SimpleNamespace
from unittest.mock import patch

import numpy as np
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from collbench.backends.comm import Support
from collbench.backends.devices.base import Accelerator
from collbench.core.statistics import median_interval
from collbench.measure import timing
from collbench.measure.heartbeat import Heartbeat
from collbench.measure.method import Method
from collbench.measure.sample_count import Steadiness
from support.records import row

# The host's costs, in seconds. Those of a collective and of a capture were measured beside an H100.
COLLECTIVE, CAPTURE, LAUNCH = 26e-6, 400e-6, 5e-6
HOST_SPREAD = 0.1  # between windows, so that some gates open too soon
# The device's.
EVENT, KERNEL = 3e-6, 2e-6


class VirtualDevice(Accelerator):
    torch_device = torch.device("meta")
    cache_bytes = 50 * 2**20

    def __init__(self, noise, memory_gb_per_s=2500):
        """`noise` gives, for each window in turn, the factor by which its calls are slowed."""
        self.now = self.free_at = 0.0  # on the host, and when the queue will be empty
        self.busy = Counter()  # seconds, by the kind of work
        self.slowdown, self._noise = 1.0, noise
        self._host_slowdown, self._host_noise = 1.0, correlated(np.random.default_rng(99), HOST_SPREAD)
        self.memory_gb_per_s = memory_gb_per_s

    def queue(self, kind, seconds, host_seconds=LAUNCH):
        self.now += host_seconds * self._host_slowdown
        self.free_at = max(self.free_at, self.now) + seconds
        self.busy[kind] += seconds
        return self.free_at

    def record_event(self):
        return self.queue("alignments", EVENT)

    def elapsed_us(self, start, end):
        assert self.reached(end)
        return (end - start) * 1e6

    def synchronize(self):
        self.now = max(self.now, self.free_at)

    def delay(self, seconds):
        self.slowdown, self._host_slowdown = next(self._noise), next(self._host_noise)
        self.queue("gates", seconds)

    def reached(self, event):
        return self.now >= event

    def count_sms(self, call, *how):
        self.now += CAPTURE  # a captured call does not run
        return 1

    spare_bytes = beside = capture = profile = None

    @contextmanager
    def clock(self):
        with patch.object(timing, "time", SimpleNamespace(perf_counter=lambda: self.now)):
            yield


class MemoryTraffic(TorchDispatchMode):
    """Charges the device for the bytes that each of torch's kernels reads and writes."""

    def __init__(self, device):
        super().__init__()
        self._device = device

    def __torch_dispatch__(self, operator, types, arguments=(), options=None):
        read = _on_device(arguments)
        if read and operator is torch.ops.aten._local_scalar_dense.default:
            self._device.synchronize()
            return 0  # no element is wrong
        result = operator(*arguments, **options or {})
        if not operator.is_view and (written := _on_device(result)):
            # An operator in place only writes its first argument: they are fills and copies.
            moved = sum(each.nbytes for each in written + [each for each in read if each is not result])
            self._device.queue("memory", KERNEL + moved / self._device.memory_gb_per_s / 1e9)
        return result


def _on_device(values):
    return [each for each in tree_leaves(values) if isinstance(each, torch.Tensor) and each.is_meta]


class VirtualComm:
    """The first of a group of equal ranks. `call_us(op, size_bytes)` is the time of a call."""

    group_rank, reduces_share_to_front = 0, False
    all_reduce = all_gather = reduce_scatter = broadcast = alltoall = sendrecv = None

    def __init__(self, device, size, call_us):
        self.device, self.size, self._call_us = device, size, call_us
        self.steadiness = Steadiness()

    def support(self, case):
        self._seconds = self._call_us(case.op, case.size_bytes) / 1e6
        return Support()

    def special_memory(self, size_bytes):
        return None

    def bind(self, collective, *arguments):
        return partial(self.call, self._seconds)

    def align(self):
        self.device.queue("alignments", self._call_us("all_reduce", 4) / 1e6, COLLECTIVE)

    def all_reduce_max(self, numbers):
        self.align()
        self.device.synchronize()
        return list(numbers)

    def call(self, seconds):
        self.device.queue("calls", seconds * self.device.slowdown, COLLECTIVE)


def sample(step, method=Method(), concurrent=False):  # noqa: B008 - it is frozen
    """The timer's phases after its check, as a worker takes them. Gives the samples, and the calls in each."""
    timer = timing.Timer(step, step.comm, method, Heartbeat())
    steadiness, own = step.comm.steadiness, row(step.size_bytes, op=step.name, shape=getattr(step, "shape", None))
    with step.comm.device.clock():
        timer.warm_up(concurrent)
        timings = timer.sample(steadiness.vouches_for(own))
    steadiness.note(own, timer.was_steady(timings))
    return timings.slowest, timer.calls


def plain_step(comm, size_bytes, call_us, name="all_reduce", shape=None):
    """A step with no buffers."""
    call = partial(comm.call, call_us / 1e6)
    fields = {
        "name": name,
        "size_bytes": size_bytes,
        "shape": shape,
        "blocks_host": False,
        "prepares_with_peers": False,
    }
    return SimpleNamespace(comm=comm, prepare=lambda count: [call] * count, **fields)


def plain_comm(noise):
    return VirtualComm(VirtualDevice(noise), 2, lambda op, size_bytes: 10)


def coverage(noise, call_us, method, cases):
    """The part of a sweep's intervals that hold the time of a window without noise."""
    comm = plain_comm(noise)
    return np.mean([holds(*sample(plain_step(comm, 2**case, call_us), method), call_us) for case in range(cases)])


def holds(samples, calls, call_us):
    low, high = median_interval(samples)
    return low - 1e-5 <= call_us + EVENT * 1e6 / calls <= high + 1e-5  # samples are whole picoseconds


def correlated(random, spread, correlation=0.0):
    """Factors whose median is 1, and whose logarithms are AR(1)."""
    value = random.normal()
    while True:
        yield math.exp(spread * value)
        value = correlation * value + math.sqrt(1 - correlation**2) * random.normal()


def heavy_tailed(random, spread):
    while True:
        yield math.exp(spread * max(-30, min(30, random.standard_t(2))))


def two_speeds(random, spread):
    """Three windows in five are exact, so three samples often agree on the wrong speed."""
    while True:
        yield 1 + 2 * spread * (random.random() < 0.4)


NOISES = {
    "independent": correlated,
    "correlated": partial(correlated, correlation=0.8),
    "drifting": partial(correlated, correlation=0.98),
    "heavy-tailed": heavy_tailed,
    "two speeds": two_speeds,
}
