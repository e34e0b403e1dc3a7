"""Prometheus' text format, for the node exporter's textfile collector."""

from collections.abc import Iterator, Mapping
from datetime import datetime
from typing import get_args

from prometheus_client import CollectorRegistry, generate_latest
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector

from collbench.core.findings import Outcome
from collbench.core.records import FAULTS, Measurement
from collbench.core.terminal import printable
from collbench.results.journal import Run

# Each metric's field, the factor to its base unit, and its help.
_FIGURES = {
    "collbench_time_seconds": ("time_us", 1e-6, "The time of one call."),
    "collbench_algbw_bytes_per_second": ("algbw_gb_per_s", 1e9, "Size over time."),
    "collbench_busbw_bytes_per_second": ("busbw_gb_per_s", 1e9, "Bus bandwidth."),
    "collbench_sms": ("sms", 1, "The SMs that the kernel was launched on."),
}


def render(run: Run) -> bytes:
    return exposition(_RunCollector(run))


def exposition(collector: Collector) -> bytes:
    registry = CollectorRegistry()
    registry.register(collector)
    return generate_latest(registry)


class _RunCollector(Collector):
    def __init__(self, run: Run) -> None:
        self._run = run

    def collect(self) -> Iterator[GaugeMetricFamily]:
        run = self._run
        # One label set may stand only once, so of a case that was repeated the worst counts.
        worst_last = sorted(run.measurements, key=lambda row: (row.status in FAULTS, row.time_us or 0))
        cases = [(dict(labels), row) for labels, row in {_labels(row): row for row in worst_last}.items()]
        for name, (field, factor, text) in _FIGURES.items():
            figures = ((labels, getattr(row, field)) for labels, row in cases if row.status == "ok")
            yield gauge(name, text, [(labels, value * factor) for labels, value in figures if value is not None])
        failed = [(labels, float(row.status in FAULTS)) for labels, row in cases if row.status != "skipped"]
        yield gauge("collbench_case_failed", "1 if the case failed, hung or gave wrong data.", failed)
        started = datetime.fromisoformat(run.info.started).timestamp()
        yield gauge("collbench_run_start_timestamp_seconds", "When the run began.", [({}, started)])
        complete = float(run.info.state == "complete")
        yield gauge("collbench_run_complete", "1 if the run came to its end.", [({}, complete)])
        if (seconds := run.info.seconds) is not None:
            yield gauge("collbench_step_seconds", "What a training step spends communicating.", [({}, seconds)])
        if verdict := run.info.verdict:
            states = [({"verdict": name}, float(name == verdict.verdict)) for name in get_args(Outcome)]
            yield gauge("collbench_verdict", "1 for the run's verdict.", states)


def _labels(row: Measurement) -> tuple[tuple[str, str], ...]:
    fields = row.curve | {name: getattr(row, name) for name in ("size_bytes", "group_index", "round")}
    fields |= {"ranks": len(row.ranks), "hosts": ",".join(row.hosts)}
    return tuple(as_labels(fields).items())


def as_labels(fields: Mapping[str, object]) -> dict[str, str]:
    return {name: printable(_label(value)) for name, value in fields.items() if value is not None}


def _label(value: object) -> str:
    if isinstance(value, dict):
        return ",".join(f"{name}={entry}" for name, entry in sorted(value.items()))
    return str(value).lower() if isinstance(value, bool) else str(value)


def gauge(name: str, text: str, samples: list[tuple[dict[str, str], float]]) -> GaugeMetricFamily:
    family = GaugeMetricFamily(name, text)
    for labels, value in samples:
        family.add_sample(name, labels, value)
    return family
