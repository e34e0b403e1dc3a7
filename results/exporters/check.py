"""The check of a history, as Markdown, JUnit XML or Prometheus metrics."""

from collections.abc import Callable, Iterator
from datetime import datetime
from xml.etree.ElementTree import Element

from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector

from collbench.results.exporters import encoded
from collbench.results.exporters.junit import add, finished, xml_text
from collbench.results.exporters.markdown import escaped
from collbench.results.exporters.prometheus import as_labels, exposition, gauge
from collbench.results.history.check import HistoryCheck
from collbench.results.history.folding import Line

_JUNIT_OUTCOMES = {"regressions": "failure", "unconfirmed": "error", "accepted": "skipped"}


def export_check(check: HistoryCheck, name: str, problem: str | None = None) -> bytes:
    """`problem` says why tonight's measuring failed. A check misses that where the case has never run well."""
    return CHECK_FORMATS[name](check, problem)


def in_full(line: Line) -> str:
    return line.text + (f" [also changed: {'; '.join(line.beside)}]" if line.beside else "")


def _markdown(check: HistoryCheck, problem: str | None) -> bytes:
    lines = ["# collbench check", *(f"\n{escaped(text)}" for text in (problem, check.summary) if text)]
    sections = {name: [f"{line.id}: {in_full(line)}" for line in own] for name, own in check.sections.items()}
    for name, texts in (sections | {"passed over": list(dict.fromkeys(check.history.passed_over))}).items():
        if texts:
            lines += ["", f"## {name.capitalize()}", "", *(f"- {escaped(text)}" for text in texts)]
    return encoded("\n".join(lines) + "\n")


def _junit(check: HistoryCheck, problem: str | None) -> bytes:
    root = Element("testsuites", name="collbench check")
    suite = add(root, "testsuite", name="check", timestamp=check.history.runs[-1].started[:19])
    case = add(suite, "testcase", classname="check", name="the history was judged")
    if not check.series:
        add(case, "skipped", message=check.summary)
    add(case, "system-out").text = xml_text(check.summary)
    if problem:
        add(add(suite, "testcase", classname="check", name="the measuring ended well"), "failure", message=problem)
    for text in dict.fromkeys(check.history.passed_over):
        add(add(suite, "testcase", classname="passed over", name=text), "skipped", message=text)
    for name, lines in check.sections.items():
        for line in lines:
            case = add(suite, "testcase", classname=name, name=f"{line.members[0].kind} {line.id}")
            if outcome := _JUNIT_OUTCOMES.get(name):
                add(case, outcome, message=line.text)
            add(case, "system-out").text = xml_text(in_full(line))
    return finished(root)


class _CheckCollector(Collector):
    def __init__(self, check: HistoryCheck, problem: str | None) -> None:
        self._check, self._problem = check, problem

    def collect(self) -> Iterator[GaugeMetricFamily]:
        check, history = self._check, self._check.history
        last = datetime.fromisoformat(history.runs[-1].started).timestamp()
        for name, value, text in (
            ("exit_code", 1 if self._problem else check.exit_code, "0 if all is well, 1 if not, 3 if unconfirmed."),
            ("series", check.series, "The series that had runs enough to be judged."),
            ("runs_passed_over", len(set(history.passed_over)), "The runs and files that could not be read."),
            ("last_run_timestamp_seconds", last, "When the last run began."),
        ):
            yield gauge(f"collbench_check_{name}", text, [({}, value)])
        counts = [({"section": name}, float(len(lines))) for name, lines in check.sections.items()]
        yield gauge("collbench_check_lines", "The lines in each section of the report.", counts)
        slowdowns = []
        for name, lines in check.sections.items():
            for line in lines:
                worst = max(line.members, key=lambda each: each.change or 0)
                labels = {"section": name, "line": line.id, "kind": worst.kind, "hosts": ",".join(worst.hosts)}
                labels |= {field: history.sweeps[worst.sweep][field] for field in ("op", "group")}
                if worst.change is not None:
                    slowdowns.append((as_labels(labels | {"size_bytes": worst.size_bytes}), worst.change))
        yield gauge("collbench_check_slowdown_ratio", "A line's largest change in time: 0.05 is 5% slower.", slowdowns)


CHECK_FORMATS: dict[str, Callable[[HistoryCheck, str | None], bytes]] = {
    "markdown": _markdown,
    "junit": _junit,
    "prometheus": lambda check, problem: exposition(_CheckCollector(check, problem)),
}
