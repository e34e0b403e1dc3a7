"""Records for tests that need no processes."""

from collbench import __version__
from collbench.backends.discovery import DeviceProbe
from collbench.core.findings import Finding, Verdict
from collbench.core.records import Measurement, RunInfo
from collbench.runtime.probe import RankProbe
from collbench.runtime.protocol import Handshake


def row(size_bytes=1024, time_us=10.0, **fields):
    rate = time_us and size_bytes / time_us / 1e3
    usual = {"op": "all_reduce", "backend": "nccl", "group": "world", "ranks": [0, 1], "hosts": ["a", "b"]}
    usual |= {"dtype": "float32", "status": "ok", "algbw_gb_per_s": rate, "busbw_gb_per_s": rate}
    return Measurement(size_bytes=size_bytes, time_us=time_us, **usual | fields)


def info(**fields):
    usual = {"collbench": "0.1.0", "command": ["collbench", "run"], "started": "2027-01-02T03:04:05+00:00"}
    return RunInfo(**usual | {"launcher": "alone", "world": 2, "settings": {}} | fields)


def verdict(*findings, **fields):
    usual = {"verdict": "fail", "rounds": 1, "doubts": [], "not_covered": [], "held_to": [], "worst_interval": None}
    usual |= {"good_hosts": "", "bad_hosts": "", "link_gb_per_s": None, "baseline": {}, "thresholds": {}}
    return Verdict(findings=[Finding(**each) for each in findings], **usual | fields)


def outcomes(variation):
    return {each["value"]: each["status"] for each in variation["values"]}


def handshake(rank, world, host="a", devices=0, **fields):
    probe = RankProbe("nccl" if devices else "gloo", DeviceProbe(devices))
    usual = {"job": "job", "version": __version__, "process": f"p{rank}", "local_rank": None, "siblings": []}
    return Handshake(rank=rank, world=world, host=host, **usual | {"probe": probe} | fields)
