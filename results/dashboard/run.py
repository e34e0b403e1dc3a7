"""The sections of one run."""

import shlex
from collections import Counter
from collections.abc import Iterator
from dataclasses import asdict, dataclass

from collbench.core.findings import Finding, Verdict
from collbench.core.grouping import grouped
from collbench.core.naming import counted, host_list, some
from collbench.core.records import FAULTS
from collbench.core.units import format_rate, format_size
from collbench.results.dashboard import maps, views
from collbench.results.dashboard.model import Item, Link, Section, Tone, View, shown, table_of
from collbench.results.expectations import Expectations, References
from collbench.results.expectations.references import Thresholds
from collbench.results.history.facts import HOSTS, facts_of
from collbench.results.journal import Run
from collbench.results.recommendation import recommendation_of
from collbench.results.reports.traffic import conclusions
from collbench.results.reports.verdict import retest_lines

_TONES: dict[str, Tone] = {"pass": "good", "fail": "fault", "inconclusive": "warning"}


@dataclass
class Assessment:
    references: References
    verdict: Verdict | None = None  # under references that were given to the page, in place of the stored ones


def verdict_text(run: Run, assessment: Assessment) -> str:
    stored, new = run.info.verdict, assessment.verdict
    if stored and new:
        return f"{new.verdict} as judged here; stored: {stored.verdict}"
    return f"{new.verdict} as judged here" if new else stored.verdict if stored else ""


def tone_of(run: Run, assessment: Assessment) -> Tone:
    stored = run.info.verdict
    if not (verdict := assessment.verdict or stored):
        return "fault" if faults_text(run) else "" if run.info.state == "complete" else "warning"
    is_overturned = verdict.verdict == "pass" and stored and stored.verdict != "pass"
    return "warning" if is_overturned else _TONES[verdict.verdict]


def faults_text(run: Run) -> str:
    counts: Counter[str] = Counter(row.status for row in run.measurements)
    return ", ".join(f"{counts[status]:,} {status}" for status in FAULTS if counts[status])


def run_sections(run: Run, assessment: Assessment) -> list[Section]:
    rows, verdict = run.measurements, assessment.verdict or run.info.verdict
    expectations = Expectations(run.info, assessment.references, rows)
    in_bits = assessment.references.rates_in_bits
    link = expectations.link_gb_per_s
    ceiling = (
        f"A ceiling is what links of {format_rate(link, in_bits)} allow. None is drawn inside a node."
        if link
        else "No ceiling is drawn, since the link rate is not known: give --link-rate."
    )
    charts = shown(
        [
            Section("stages", "Stages", views=list(views.stage_views(run, in_bits))),
            Section(
                "sizes", "Bandwidth and time against size", [], list(views.size_views(rows, expectations)), ceiling
            ),
            Section(
                "nodes",
                "Nodes and rails",
                views=maps.node_views(run, expectations, verdict.findings if verdict else []),
                note="Each one's best group, as a share of the median on like hardware; slow ones first. "
                "\N{GREATER-THAN OR EQUAL TO} and ? mark one that ran only with partners which may be the cause.",
            ),
            Section(
                "pairs",
                "Pairs of nodes",
                views=list(maps.pair_views(run)),
                note="Each pair's slowest figure. Nodes that are fast together stand together. A cross is a failure.",
            ),
            Section("growth", "As the group grows", [], list(views.growth_views(run, expectations, in_bits)), ceiling),
            Section("moe", "MoE backends", views=list(views.moe_views(rows))),
            Section(
                "sms",
                "Time against SMs",
                views=list(views.sm_views(rows)),
                note="SMs are read from the launched kernel. The knee is the fewest that reach 95% of the best speed.",
            ),
            Section("settings", "Varied settings", views=list(views.setting_views(rows))),
        ]
    )
    text, retests = verdict_text(run, assessment), retest_lines(verdict) if verdict else []
    heading = Section(
        "verdict",
        f"Verdict: {text}" if text else "No verdict",
        [*_alarms(run), *_verdict_items(run, assessment, charts), *_remarks(run)],
        [View("Tested again", table_of(retests))] if retests else [],
        tone=tone_of(run, assessment),
    )
    troubles = Section("troubles", "Cases with no good figure", views=list(_troubles(run)))
    thresholds = Section("thresholds", "Thresholds", views=[_thresholds(run, assessment)] if verdict else [])
    return shown([heading, troubles, *charts, thresholds, Section("about", "What was run", views=[_about(run)])])


def _verdict_items(run: Run, assessment: Assessment, charts: list[Section]) -> Iterator[Item]:
    stored = run.info.verdict
    if not (verdict := assessment.verdict or stored):
        yield Item("collbench audit gives one, and so does --link-rate or --baseline here.")
        return
    yield Item(verdict.bad_hosts or "none", "Bad hosts")
    yield Item(verdict.good_hosts or "none", "Good hosts")
    for each in verdict.findings:
        yield Item(each.message, f"{each.severity} ({each.kind})", each.severity, _chart_of(each, charts))
    if stored and assessment.verdict:
        yield Item("This page was given other references than the run was.", "Judged again", link={"at": "thresholds"})
        standing = {(each.kind, each.severity, each.local_rank, *each.hosts) for each in verdict.findings}
        for each in stored.findings:
            if (each.kind, each.severity, each.local_rank, *each.hosts) not in standing:
                label = f"stored {each.severity} ({each.kind}), not found here"
                yield Item(each.message, label, "warning", _chart_of(each, charts))
    yield from map(Item, verdict.remarks())


def _chart_of(finding: Finding, charts: list[Section]) -> Link | None:
    """Of one host, the view in which it stands highest, which is where it is slowest."""
    if one_host := finding.kind in ("node", "nic"):
        hosts, wanted = finding.hosts[:1], ["nodes", "pairs"]
    else:
        hosts, wanted = (finding.pairs[0] if finding.pairs else finding.hosts), ["pairs"]
    sections = {each.id: each for each in charts}
    for name in wanted:
        places = [
            (place, order, view.title)
            for order, view in enumerate(sections[name].views if hosts and name in sections else ())
            for place, row in enumerate(
                zip(view.table["host"], view.table.get("with", view.table["host"]), strict=True)
            )
            if set(hosts) <= set(row)
        ]
        if places:
            return {"at": name, name: min(places)[2], "host": hosts[0] if one_host else ""}
    for name in ("stages", "sizes"):
        if name in sections:
            return {"at": name}
    return None


def _alarms(run: Run) -> Iterator[Item]:
    if (info := run.info).state != "complete":
        yield Item(f"It is {info.state}. {info.error or ''}".strip(), "The run did not come to its end", "fault")
    if faults := faults_text(run):
        yield Item(faults, "Cases", "fault", {"at": "troubles"})


def _remarks(run: Run) -> Iterator[Item]:
    yield from map(Item, conclusions(run.info))
    if recommendation := recommendation_of(run):
        yield Item(recommendation.message)
    yield from (Item(text, "Warning", "warning") for text in run.info.warnings)


def _troubles(run: Run) -> Iterator[View]:
    rows = sorted((row for row in run.measurements if row.status != "ok"), key=lambda row: row.status not in FAULTS)
    alike = grouped(
        rows, lambda row: (row.status, row.op, row.group, row.stage, row.reason, *row.hosts * (row.status in FAULTS))
    )
    lines = [
        {
            "status": own[0].status,
            "cases": str(len(own)),
            "case": f"{own[0].op} on {own[0].group}" + (f", {own[0].stage}" if own[0].stage else ""),
            "sizes": some(map(format_size, sorted({row.size_bytes for row in own}))),
            "hosts": host_list({host for row in own for host in row.hosts}),
            "reason": own[0].reason or "",
        }
        for own in alike.values()
    ]
    if lines:
        tones: list[Tone] = ["fault" if own[0].status in FAULTS else "" for own in alike.values()]
        yield View("Cases", table_of(lines), tones=tones)


def _thresholds(run: Run, assessment: Assessment) -> View:
    def cells(verdict: Verdict) -> dict[str, str]:
        return {name: f"{value:g}" for name, value in (asdict(Thresholds()) | verdict.thresholds).items()} | {
            "--link-rate": format_rate(verdict.link_gb_per_s, verdict.rates_in_bits) if verdict.link_gb_per_s else "-",
            "--nics-per-node": str(verdict.nics_per_node or "-"),
            "--oversubscription": f"{verdict.oversubscription:g}",
            "--baseline": counted(len(verdict.baseline), "figure") if verdict.baseline else "-",
        }

    sides = {"judged here": assessment.verdict, "stored": run.info.verdict}
    columns = {name: cells(verdict) for name, verdict in sides.items() if verdict}
    names = list(next(iter(columns.values())))
    columns["default"] = {name: f"{value:g}" for name, value in asdict(Thresholds()).items()}
    lines = [{"threshold": name} | {side: own.get(name, "") for side, own in columns.items()} for name in names]
    differs = [len({own[name] for own in columns.values() if name in own}) > 1 for name in names]
    return View("Thresholds", table_of(lines), tones=["warning" if each else "" for each in differs])


def _about(run: Run) -> View:
    info, facts = run.info, facts_of(run.info)
    lines = {
        "run": run.path.name,
        "started": info.started,
        "state": ": ".join(filter(None, (info.state, info.error))),
        "command": some(map(shlex.quote, info.command), " ") if info.launcher == "import" else shlex.join(info.command),
        counted(len(info.hosts), "host"): host_list(facts.pop(HOSTS, [])),
        counted(info.world, "rank"): ", ".join(sorted({each.device for each in info.seats if each.device})),
    } | {name: some(values) for name, values in facts.items() if not name.startswith("--")}
    return View("Facts", {"fact": list(lines), "value": list(lines.values())})
