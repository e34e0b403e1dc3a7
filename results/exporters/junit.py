"""JUnit XML: a suite for each sweep, a test for each measurement, and the verdict as a suite of its own."""

from xml.etree.ElementTree import Element, SubElement, indent, tostring

from collbench.core.naming import some
from collbench.core.records import Measurement
from collbench.core.series import by_title
from collbench.core.terminal import figure, printable
from collbench.core.units import format_size
from collbench.results.journal import Run

_OUTCOMES = {"wrong": "failure", "timeout": "failure", "failed": "failure", "skipped": "skipped"}
_COUNTED = {"tests": "testcase", "failures": "failure", "errors": "error", "skipped": "skipped"}
# Not control characters, but not allowed in XML either.
_NOT_CHARACTERS = {0xFFFE: r"\ufffe", 0xFFFF: r"\uffff"}


def render(run: Run) -> bytes:
    root = Element("testsuites", name=xml_text(f"collbench {run.path.name}"))
    _add_outcome(add(root, "testsuite", name="outcome", timestamp=run.info.started[:19]), run)
    for title, rows in by_title(run.measurements).items():
        suite = add(root, "testsuite", name=title)
        for row in rows:
            _add_measurement(suite, title, row)
    return finished(root)


def finished(root: Element) -> bytes:
    for element in (root, *root):
        element.attrib |= {name: str(len(element.findall(f".//{tag}"))) for name, tag in _COUNTED.items()}
    indent(root)
    content: bytes = tostring(root, encoding="utf-8", xml_declaration=True)
    return content + b"\n"


def _add_outcome(suite: Element, run: Run) -> None:
    info = run.info
    case = add(suite, "testcase", classname="outcome", name="the run came to its end")
    if info.state != "complete":
        add(case, "error", message=f"its state is {info.state}. {info.error or ''}".strip())
    if not info.verdict:
        return
    verdict, findings = info.verdict.verdict, info.verdict.findings
    case = add(suite, "testcase", classname="outcome", name="verdict")
    if verdict != "pass":
        add(
            case,
            "failure" if verdict == "fail" else "error",
            message="; ".join([f"the verdict is {verdict}", *info.verdict.doubts]),
        )
    for finding in findings:
        case = add(suite, "testcase", classname="outcome", name=f"{finding.kind} {some(finding.hosts)}")
        if finding.severity == "fault":
            add(case, "failure", message=finding.on_one_line)
        else:
            add(case, "system-out").text = xml_text(finding.on_one_line)


def _add_measurement(suite: Element, title: str, row: Measurement) -> None:
    name = f"{format_size(row.size_bytes)}, group {row.group_index} on {some(row.hosts) or 'unnamed hosts'}"
    case = add(suite, "testcase", classname=title, name=name + ("" if row.round is None else f", round {row.round}"))
    if row.status == "ok":
        add(case, "system-out").text = f"{figure(row.time_us)} us, bus bandwidth {figure(row.busbw_gb_per_s)} GB/s"
    else:
        add(case, _OUTCOMES[row.status], message=f"{row.status}: {row.reason}")


def add(parent: Element, tag: str, **attributes: str) -> Element:
    return SubElement(parent, tag, {name: xml_text(value) for name, value in attributes.items()})


def xml_text(text: str) -> str:
    return printable(text).translate(_NOT_CHARACTERS)
