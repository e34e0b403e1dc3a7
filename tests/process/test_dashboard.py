"""The page, in a real browser. Expected figures are worked out here from `--json`, and not by the page's own code."""

import re
import shutil
from itertools import combinations
from pathlib import Path
from statistics import median_high

import pytest
from playwright.sync_api import expect, sync_playwright

from collbench.core.grouping import grouped
from collbench.core.naming import host_list
from collbench.core.units import format_rate, format_size, format_time, rate_cell, time_cell
from support.commands import need
from support.histories import date_of, noisy_times, rows_of, store
from support.in_process import call, document
from support.logs import nccl_log
from support.pages import (
    HOSTILE,
    SLOW_NIGHTS,
    each_view,
    read_by_keyboard,
    settled,
    store_audit,
    store_history,
    store_layout,
    store_moe,
    table,
)
from support.records import row, verdict

BAD_NICS = [(3, 2, 0.5), (7, 0, 0)]
STORED_RUNS = Path(__file__).parents[1] / "data" / "runs"
A4_PIXELS = 703  # between the margins


@pytest.fixture(scope="module")
def browser():
    need("chromium", "chromium")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"))


@pytest.fixture
def opened(browser):
    context, complaints = browser.new_context(offline=True), []

    def open_page(arguments, address=""):
        call(f"dashboard {arguments} --out page.html")
        page = context.new_page()
        page.on("console", lambda message: message.type == "error" and complaints.append(message.text))
        for event in ("pageerror", "dialog"):
            page.on(event, lambda what: complaints.append(what))
        page.on("request", lambda request: request.url.startswith("file:") or complaints.append(request.url))
        page.goto(Path("page.html").absolute().as_uri() + address)
        return settled(page)

    yield open_page
    context.close()
    assert complaints == []


def follow(page, section, text):
    page.locator(f"#{section} li", has_text=text).get_by_role("link").click()
    settled(page)


def median_and_slowest(rows):
    ordered = sorted(rows, key=lambda each: each["time_us"])
    return ordered[(len(ordered) - 1) // 2], ordered[-1]


def test_a_layouts_figures_are_those_of_show(opened):
    run = store_layout("h", slow="n2")
    shown, printed = document(f"show {run} --link-rate 400Gbit"), call(f"show {run} --link-rate 400Gbit").stdout
    page = opened(f"{run} --link-rate 400Gbit")
    by_axis = grouped(shown["measurements"], lambda each: each["group"])
    for title, (axis, rows) in zip(each_view(page, "sizes"), by_axis.items(), strict=True):
        assert f"on {axis} ({len(rows) // 12} groups" in title and title in printed
        by_size = grouped(rows, lambda each: format_size(each["size_bytes"]))
        points = {size: median_and_slowest(own) for size, own in by_size.items()}
        for line, (size, (median, slowest)) in zip(table(page, "sizes"), points.items(), strict=True):
            assert line.pop("slowest group").endswith(f"on {','.join(slowest['hosts'])}")
            usual = median["expected_busbw_gb_per_s"]
            assert line.pop("of expected", "-") == (f"{median['busbw_gb_per_s'] / usual:.0%}" if usual else "-")
            assert line == {
                "size": size,
                "time": time_cell(median["time_us"]),
                "algbw": rate_cell(median["algbw_gb_per_s"]),
                "busbw": rate_cell(median["busbw_gb_per_s"]),
                "slowest time": time_cell(slowest["time_us"]),
                "slowest busbw": rate_cell(slowest["busbw_gb_per_s"]),
            }
        for index, (key, cell) in enumerate((("busbw_gb_per_s", rate_cell), ("time_us", time_cell))):
            assert [text.split(" · ")[:2] for text in read_by_keyboard(page.locator("#sizes figure").nth(index))] == [
                [f"size {size}", f"{name} group: {cell(pair[place][key])}"]
                for place, name in enumerate(("median", "slowest"))
                for size, pair in points.items()
            ]
        floor = min(median["time_us"] for median, _ in points.values() if median["size_bytes"] <= 1024)
        notes = page.locator("#sizes .note").all_text_contents()
        assert f"latency floor {time_cell(floor)}" in notes[0] and all(note in printed for note in notes)
        expect(page.locator("#sizes .label").first).to_have_text(f"knee: half of peak at {notes[0].split('from ')[1]}")
    largest = {each["hosts"][0]: each["busbw_gb_per_s"] for each in by_axis["tp"]}
    assert [(line["host"], line["share"]) for line in table(page, "nodes")] == [
        (host, f"{largest[host] / median_high(largest.values()):.0%}") for host in ("n2", "n0", "n1", "n3")
    ]


def test_a_point_stands_where_the_numbers_of_its_axis_say(opened):
    page = opened(store("h", 0, [row(2**20, 2**20 / 10e3), row(2**24, 2**24 / 35e3)]))
    chart = page.locator("#sizes figure").first
    heights = chart.locator("text.y").evaluate_all("all => all.map(each => [each.textContent, each.getAttribute('y')])")
    at = {name: float(height) - 4 for name, height in heights}
    drawn = [float(each) for each in re.findall(r"[\d.]+", chart.locator(".series").get_attribute("d"))[1::2]]
    assert drawn == pytest.approx([at["10 GB/s"], (at["30 GB/s"] + at["40 GB/s"]) / 2])


def test_an_audits_figures_are_those_of_judge_and_show(opened):
    run = store_audit("h", 12, BAD_NICS)
    judged, shown, page = document(f"judge {run}", 1), document(f"show {run}"), opened(run)
    texts = page.locator("#verdict li span").all_text_contents()
    findings = [each["message"] for each in judged["findings"]]
    assert texts[: len(findings) + 3] == ["2 timeout", judged["bad_hosts"], judged["good_hosts"], *findings]
    assert all(any(text in each for each in texts) for text in judged["held_to"] + judged["not_covered"])
    rows = shown["measurements"]
    stages = grouped(rows, lambda each: (each["stage"], each["op"] + ", small" * (each["size_bytes"] == 8)))
    for line, (key, own) in zip(table(page, "stages"), stages.items(), strict=True):
        ordered = sorted((each for each in own if each["status"] == "ok"), key=lambda each: each["busbw_gb_per_s"])
        figures = [
            format_time(each["time_us"]) if "small" in key[1] else format_rate(each["busbw_gb_per_s"])
            for each in (ordered[len(ordered) // 2], ordered[0])
        ]
        assert line.pop("slowest group").startswith(host_list(ordered[0]["hosts"]))
        assert list(line.values()) == [*key, str(len(own)), *figures, str(len(own) - len(ordered) or "")]
    assert sum(int(line["cases"]) for line in table(page, "troubles")) == sum(each["status"] != "ok" for each in rows)
    pairs = stages["2 nodes", "all_reduce"]
    assert table(page, "growth")[0]["median"] == table(page, "stages")[1]["median"]
    page.click("#table-pairs")
    assert {(line["host"], line["with"]): line["busbw"] for line in table(page, "pairs")} == {
        pair: rate_cell(min(each["busbw_gb_per_s"] or 0 for each in own) or None).replace("-", "timeout")
        for pair, own in grouped(pairs, lambda each: tuple(sorted(each["hosts"]))).items()
    }


def test_the_node_map_shows_each_rail_and_only_the_bad_nics_in_red(opened):
    run = store_audit("h", 12, BAD_NICS)
    page, best = opened(run), {}
    for each in document(f"show {run}")["measurements"]:
        if each["group"] == "rail" and len(each["hosts"]) == 2 and each["size_bytes"] > 8:
            for end in ((host, f"rail {each['ranks'][0] % 4}") for host in each["hosts"]):
                best[end] = max(best.get(end, 0), each["busbw_gb_per_s"] or 0)
    usual, lines = median_high(filter(None, best.values())), table(page, "nodes")
    assert {(line["host"], rail): line[rail] for line in lines for rail in line if "rail" in rail} == {
        end: f"{rate / usual:.0%}" if rate else "failed" for end, rate in best.items()
    }
    assert page.locator("#nodes td[style*='--slow']").all_text_contents() == ["failed", lines[1]["rail 2"]]
    assert [(line["host"], line["finding"]) for line in lines[:3]] == [
        ("n7", "fault (nic)"),
        ("n3", "fault (nic)"),
        ("n0", ""),
    ]
    follow(page, "verdict", "n3, local rank 2")
    expect(page.locator("#nodes tr[aria-current]")).to_contain_text("n3")
    expect(page.locator("#nodes")).to_be_in_viewport()


def test_a_finding_about_the_fabric_leads_to_the_map_of_pairs(opened):
    rows = [
        row(2**20, 100.0 if pair == ("b", "c") else 25.0, hosts=list(pair), group_index=index)
        for index, pair in enumerate(combinations("abc", 2))
    ]
    found = {"kind": "fabric", "hosts": list("abc"), "severity": "fault", "message": "slow", "pairs": [["b", "c"]]}
    page = opened(store("h", 0, rows, verdict=verdict(found)))
    follow(page, "verdict", "fault (fabric)")
    expect(page.locator("#pairs")).to_be_focused()
    assert f"b with c: {rate_cell(rows[2].busbw_gb_per_s)}" in read_by_keyboard(page.locator("#pairs figure"))


def test_a_node_that_ran_only_with_a_slow_one_is_not_red(opened):
    rows = [
        row(2**20, time, hosts=list(pair), ranks=[2 * index, 2 * index + 1], group_index=index)
        for index, (pair, time) in enumerate({"ab": 100.0, "cd": 25.0, "ef": 25.0}.items())
    ]
    page = opened(store("h", 0, rows))
    assert [line["share"] for line in table(page, "nodes")][:3] == ["≥25%", "≥25%", "100%"]
    assert page.locator("#nodes td[style*='--slow']").count() == 0


def test_a_bad_rail_between_two_nodes_is_shown_on_both_and_blamed_on_neither(opened):
    lines = table(opened(store_audit("h", 2, [(1, 2, 0.5)])), "nodes")
    assert [[name for name, cell in line.items() if cell.startswith("≥")] for line in lines] == [["rail 2"]] * 2


def test_other_thresholds_are_shown_with_the_stored_verdict_beside_the_new(opened):
    run = store_audit("h", 8, [(3, 2, 0.8)])
    Path("lax.toml").write_text("peers = 0.5\nlink_rate = 0.5\n")
    judged, page = document(f"judge {run} --thresholds lax.toml"), opened(f"{run} --thresholds lax.toml")
    expect(page.locator("#verdict[data-tone=warning] h2")).to_have_text("Verdict: pass as judged here; stored: fail")
    expect(page.locator("#verdict")).to_contain_text("stored fault (nic), not found here: n3")
    lines = {line["threshold"]: line for line in table(page, "thresholds") if line["default"]}
    assert {name: float(line["judged here"]) for name, line in lines.items()} == judged["thresholds"]
    assert (lines["peers"]["stored"], page.locator("#thresholds tr[data-tone=warning]").count()) == ("0.91", 2)


def test_a_moe_runs_figures_are_those_of_show_and_its_knee_is_marked(opened):
    run = store_moe("h")
    rows, page = document(f"show {run}")["measurements"], opened(run)
    for each in rows:
        each["name"] = each["backend"] + (f" sms={each['sms']}" if each["sms"] else "")
    assert [list(line.values()) for line in table(page, "moe")] == [
        [
            *(str(each["shape"]["tokens"]), each["op"], each["name"], time_cell(each["time_us"])),
            *(str(each["sms"] or "-"), rate_cell(each["algbw_gb_per_s"]), rate_cell(each["busbw_gb_per_s"])),
        ]
        for each in rows
    ]
    assert set(read_by_keyboard(page.locator("#moe figure").first)) == {
        f"tokens {each['shape']['tokens']} · {each['name']}: {time_cell(each['time_us'])}"
        for each in rows
        if each["op"] == "dispatch"
    }
    assert [line["time"] for line in table(page, "sms")] == [time_cell(each["time_us"]) for each in rows[-9:-5]]
    expect(page.locator("#sms .label")).to_have_text("knee at 16")
    assert {line["knee"] for line in table(page, "settings")} == {"16 SMs"}


def test_a_historys_figures_are_those_of_regress_and_show(opened):
    times = store_history("h")
    checked, page = document("regress h", 1), opened("h")
    texts = page.locator("#regressions li span").all_text_contents()
    assert [text.split("\n")[0] for text in texts] == [line["text"] for line in checked["lines"]]
    follow(page, "regressions", "2.28.9 -> 2.29.2")
    size = page.input_value("#menu-size")
    [step] = (
        each for each in checked["regressions"] if each["group"] == "g1" and size == format_size(each["size_bytes"])
    )
    said = read_by_keyboard(page.locator("#trends figure"))
    series = 25 + step["size_bytes"].bit_length() - 9
    assert [text.split(" · ")[1] for text in said] == [f"time: {time_cell(each)}" for each in times[:, series]]
    assert [text.split(" · ")[2] for text in said if "regression begins" in text] == [Path(step["first_run"]).name]
    expect(page.locator("#trends .label")).to_have_text("nccl: 2.28.9 -> 2.29.2")

    follow(page, "regressions", "node sick")
    said = read_by_keyboard(page.locator("#trends figure"))
    assert [text[8:18] for text in said if "with sick" in text] == [date_of(night)[:10] for night in SLOW_NIGHTS]
    assert (page.locator("#trends .mark").count(), page.locator("#trends .failed").count()) == (4, 1)
    page.keyboard.press("Home")
    page.keyboard.press("Enter")
    first = min(Path("h").glob("2*"))
    expect(settled(page).locator("#run h2")).to_contain_text(first.name)
    rows = document(f"show {first}")["measurements"][:25]
    assert [line["time"] for line in table(page, "sizes")] == [time_cell(each["time_us"]) for each in rows]


def test_a_trend_has_the_median_and_the_slowest_group_of_each_night(opened):
    runs = [store_layout("h", slow, night, seed=night) for night, slow in enumerate((None, "n1", None))]
    page = opened("h", "#group=tp&size=1+MiB")
    page.click("#table-trends")
    for line, run in zip(table(page, "trends"), reversed(runs), strict=True):
        rows = document(f"show {run}")["measurements"]
        groups = median_and_slowest(each for each in rows if (each["group"], each["size_bytes"]) == ("tp", 2**20))
        assert [line["median group"], line["slowest group"]] == [time_cell(each["time_us"]) for each in groups]


def test_logs_of_several_node_counts_show_bandwidth_as_the_group_grows(opened):
    for hosts, busbw in (("ab", 40), ("cd", 30), ("abcd", 20)):
        Path(f"{hosts}.log").write_text(nccl_log(hosts=hosts, per_host=1, busbw=busbw))
    page = opened(document("import ab.log cd.log abcd.log")["path"])
    assert [(line["nodes"], line["median"], line["slowest"]) for line in table(page, "growth")] == [
        ("2", "40.00 GB/s", "30.00 GB/s"),
        ("4", "20.00 GB/s", "20.00 GB/s"),
    ]


def test_every_run_of_a_folder_is_there_with_its_own_faults_and_figures(opened):
    names = [store("h", night, [row(group=f"g{night}", time_us=10.0 + night)]).name for night in range(1, 15)]
    faults = [row(2**power, None, status="failed", reason="refused") for power in range(25)]
    oldest = store("h", 0, [*faults, row(1, None, op="broadcast", status="wrong"), row(op="reduce", status="timeout")])
    store("h", 14.1, [row(group="g14")], repeats=names[-1])
    page = opened("h")
    expect(page.locator("#run h2")).to_contain_text(names[-1])
    assert [line["time"] for line in table(page, "sizes")] == ["24.00 us"] and not page.locator("#menu-sizes").count()
    expect(page.locator("#runs")).to_contain_text("27 cases failed, hung or gave wrong data, in 1 run")
    page.get_by_role("button", name="Show all").click()
    assert [line["run"] for line in table(page, "runs")][:0:-1] == [oldest.name, *names]
    follow(page, "runs", "1 wrong, 1 timeout, 25 failed")
    assert [(line["status"], line["cases"]) for line in table(page, "troubles")][:2] == [
        ("failed", "25"),
        ("wrong", "1"),
    ]
    page.select_option("#menu-run", names[0])
    assert [line["time"] for line in table(settled(page), "sizes")] == ["11.00 us"]


def test_the_address_holds_the_view_and_back_restores_it(opened):
    store_history("h")
    page = opened("h")
    first = page.locator("main").inner_text()
    for menu, choice in (("run", min(Path("h").glob("2*")).name), ("group", "g1"), ("size", "1 KiB")):
        page.select_option(f"#menu-{menu}", choice)
        settled(page)
    chosen = page.locator("main").inner_text()
    assert "on g0" not in page.locator("#sizes").inner_text() and "Time at 1 KiB" in chosen
    assert opened("h", "#" + page.url.split("#")[1]).locator("main").inner_text() == chosen
    for _ in range(3):
        page.go_back()
    assert settled(page).locator("main").inner_text() == first and page.locator(".series").count() == 3
    expect(opened("h", "#run=gone&sizes=none&size=1").get_by_role("alert")).to_contain_text("no run gone")


def test_a_changed_run_or_reference_is_not_drawn_from_the_cache(opened):
    last = [store("h", night, rows_of(times)) for night, times in enumerate(noisy_times(0, 2, 25))][-1]
    call("dashboard h")
    stored = last / "measurements.jsonl"
    stored.write_text("".join(stored.read_text().splitlines(keepends=True)[:3]))
    assert len(table(opened("h"), "sizes")) == 3
    expect(opened("h --link-rate 400Gbit").locator("#verdict h2")).to_contain_text("as judged here")


def test_a_run_that_cannot_be_judged_is_named_and_the_others_are_shown(opened):
    damaged = store("h", 0, [row(ranks=[0, 9])])
    store("h", 1, [row()])
    page = opened("h --link-rate 400Gbit")
    expect(page.locator("#passed-over")).to_contain_text(f"{damaged.name} is damaged")
    assert len(table(page, "sizes")) == 1


def test_before_and_after_has_the_figures_of_compare(opened):
    runs = f"{store_layout('a')} {store_layout('b', 'n2', 1, 1)}"
    compared, page = document(f"compare {runs}"), opened(runs)
    assert page.locator("#headlines[data-tone=fault] li").all_text_contents() == compared["headlines"]
    lines = [line for _ in each_view(page, "changes") for line in table(page, "changes")]
    for line, each in zip(lines, compared["changes"], strict=True):
        assert (line["A"], line["B"], line["B is"]) == (
            time_cell(each["a_us"]),
            time_cell(each["b_us"]),
            each["verdict"],
        )
        assert [line["change"], *line["95% interval"].split(" to "), line["one group"]] == [
            f"{change:+z.1%}"
            for change in (each["change"], each["change_low"], each["change_high"], each["groups"][0]["change"])
        ]
    assert (lines[0]["on"], table(page, "hosts")[0]["host"]) == ("n2", "n2")


def test_before_and_after_a_repair_has_each_host_and_both_audits(opened):
    runs = f"{store_audit('a', 12, BAD_NICS)} {store_audit('b', 12, night=1, seed=1)}"
    compared, page = document(f"compare {runs}"), opened(runs)
    for line, each in zip(table(page, "hosts"), compared["hosts"], strict=True):
        assert (line["host"], line["B is"]) == (each["host"], each["verdict"])
        for cell, side in ((line["A"], each["before"]), (line["B"], each["after"])):
            assert cell == side["state"] + (f", {format_rate(rate)}" if (rate := side["busbw_gb_per_s"]) else "")
    expect(page.locator("#verdict h2")).to_have_text("Verdict: pass")
    follow(page, "sides", "A: 2")
    expect(page.locator("#verdict h2")).to_have_text("Verdict: fail")


def overflow(page, width):
    """What reaches past the right edge, or past its own chart."""
    return page.evaluate(
        """width => [...document.querySelectorAll("body *")].filter(each => {
            const [own, chart] = [each, each.closest("svg")].map(one => one?.getBoundingClientRect());
            return own.right > (chart?.right ?? width) + 1 || (chart && own.width && own.left < chart.left - 1);
        }).map(each => each.outerHTML.slice(0, 200))""",
        width,
    )


def test_every_kind_of_run_fits_a_phone_and_prints_whole_with_numbered_axes(opened):
    shutil.copytree(STORED_RUNS, "h")
    for night, make in enumerate((store_audit, store_layout, store_moe, store_layout)):
        make("h", night=night)
    store_moe("h", tokens=[128], night=5)
    page = opened("h")
    page.set_viewport_size({"width": 390, "height": 800})
    for name in each_view(page, "run"):
        assert overflow(page, 390) == [] and page.evaluate("document.documentElement.scrollWidth") <= 390, name
        menus = page.locator("section:not(#run):has(> label)").evaluate_all(
            "all => all.map(each => [each.id, each.querySelector('select').length])"
        )
        page.evaluate("dispatchEvent(new Event('beforeprint'))")
        assert overflow(page, A4_PIXELS) == [], name
        assert [[section, page.locator(f"#{section} .view").count()] for section, _ in menus] == menus
        axes = page.locator("svg:not(:has(.cell))").evaluate_all(
            "all => all.map(svg => [...svg.querySelectorAll('text.x, text.y')].map(each => each.textContent))"
        )
        assert all(len(ticks) > 2 and all(re.match(r"-?\d", tick) for tick in ticks) for ticks in axes), name
        page.evaluate("dispatchEvent(new Event('afterprint'))")


def test_the_dark_theme_follows_the_system_or_the_menu_and_paper_stays_white_with_its_scales(opened):
    page = opened(store_audit("h", 12, BAD_NICS))
    card = page.locator("#verdict")
    page.emulate_media(color_scheme="dark")
    expect(card).to_have_css("background-color", "rgb(27, 33, 42)")
    page.evaluate("dispatchEvent(new Event('beforeprint'))")
    expect(card).to_have_css("background-color", "rgb(255, 255, 255)")
    for section in ("nodes", "pairs"):
        expect(page.locator(f"#{section} .scale i").first).to_have_css("print-color-adjust", "exact")
    page.evaluate("dispatchEvent(new Event('afterprint'))")
    page.select_option("#menu-theme", "light")
    expect(card).to_have_css("background-color", "rgb(255, 255, 255)")


def test_tab_reaches_every_chart_and_table(opened):
    page, reached = opened(store_layout("h")), []
    for _ in range(20):
        page.keyboard.press("Tab")
        reached.append(page.evaluate("document.activeElement.localName"))
        if reached[-1] == "body":
            break
    assert (reached.count("svg"), reached.count("table")) == (2, page.locator("table").count())


def test_users_text_stays_text(opened):
    rows = [
        row(2**20, 100.0 if HOSTILE in pair else 25.0, group=HOSTILE, hosts=list(pair), group_index=index)
        for index, pair in enumerate(combinations(["n1", "n2", "n3", HOSTILE], 2))
    ]
    rows.append(row(2**21, None, hosts=["n1", "n2"], status="timeout", reason=HOSTILE))
    found = verdict({"kind": "node", "hosts": [HOSTILE], "severity": "fault", "message": HOSTILE})
    for night in range(2):
        store("h", night, rows, verdict=found, warnings=[HOSTILE], label=HOSTILE)
    page = opened("h")
    follow(page, "verdict", "fault (node)")
    for part in ("#runs", "#trends", "#verdict", "#troubles", "#sizes", "#nodes tr[aria-current]", "#about"):
        expect(page.locator(part)).to_contain_text(HOSTILE)
    assert page.locator("img, a[href=x]").count() == 0


@pytest.mark.parametrize(("links", "ceiling"), [("", "750.0 GB/s"), ("--nics-per-node 4", "375.0 GB/s")])
def test_given_a_link_rate_an_imported_run_is_judged_under_the_ceiling_of_its_nics(opened, links, ceiling):
    run = document("import -", stdin=nccl_log(per_host=8, sizes=[2**29, 2**30]))["path"]
    page = opened(f"{run} --link-rate 400Gbit {links}")
    expect(page.locator("#verdict h2")).to_have_text("Verdict: fail as judged here")
    expect(page.locator("#sizes .label")).to_have_text(f"ceiling {ceiling}")


def test_a_run_with_no_figure_and_no_verdict_claims_neither(opened):
    page = opened(store("h", 0, [], state="aborted", error="no rank joined"))
    expect(page.locator("#verdict h2")).to_have_text("No verdict")
    expect(page.locator("#verdict")).to_contain_text("did not come to its end: It is aborted. no rank joined")
