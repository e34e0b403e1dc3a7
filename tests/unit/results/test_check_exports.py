from pathlib import Path
from xml.etree import ElementTree

import pytest
from markdown_it import MarkdownIt
from prometheus_client.parser import text_string_to_metric_families

from collbench.results.exporters.check import export_check
from collbench.results.exporters.webhook import STATE_FILE, post_changes
from collbench.results.history.check import check_history
from collbench.results.history.table import read_history
from support.histories import noisy_times, rows_of, store
from support.in_process import call
from support.records import row
from support.webhook import SECRET, Webhook

HOSTILE = "<!channel> <http://a|b> ``` *b* @here &amp; \x1b"
HISTORY = Path("h")


class Nights:
    def __init__(self):
        self.times, self.count = noisy_times(0, 30, 50, noise=0.002), 0
        self.add(6)

    def add(self, nights=1, slow=slice(0), extra=None):
        for _ in range(nights):
            self.times[self.count, slow] *= 1.5
            store(HISTORY, self.count, [*rows_of(self.times[self.count]), extra or row()])
            self.count += 1
        return check_history(HISTORY, read_history(HISTORY), 0.02)


@pytest.fixture
def webhook():
    with Webhook() as server:
        yield server


def metrics(check, problem=None):
    families = text_string_to_metric_families(export_check(check, "prometheus", problem).decode())
    return {(each.name, each.labels.get("section")): each.value for family in families for each in family.samples}


def test_each_format_holds_the_checks_lines_and_keeps_text_as_text():
    check = Nights().add(3, slice(3, 9), row(time_us=None, status="failed", reason=HOSTILE))
    failed, step = check.regressions
    page = MarkdownIt().render(export_check(check, "markdown").decode())
    assert step.id in page and "&lt;!channel&gt;" in page and "<em>" not in page and "<a" not in page
    root = ElementTree.fromstring(export_check(check, "junit"))
    assert root.get("failures") == "2"
    assert [each.get("message")[:20] for each in root.iter("failure")] == [failed.text[:20], step.text[:20]]
    found = metrics(check)
    assert found["collbench_check_exit_code", None] == 1 and found["collbench_check_lines", "regressions"] == 2
    assert found["collbench_check_slowdown_ratio", "regressions"] == max(each.change for each in step.members)


def test_a_failed_measuring_fails_each_format_though_nothing_has_regressed():
    check = Nights().add()
    assert ElementTree.fromstring(export_check(check, "junit")).get("failures") == "0"
    assert ElementTree.fromstring(export_check(check, "junit", "it hung")).get("failures") == "1"
    assert [metrics(check, problem)["collbench_check_exit_code", None] for problem in (None, "it hung")] == [0, 1]
    assert b"it hung" in export_check(check, "markdown", "it hung")


def test_only_a_change_of_outcome_is_posted(webhook):
    nights, counts = Nights(), []
    one, two = slice(3, 9), [*range(3, 9), *range(30, 36)]
    for count, slow in ((1, slice(0)), (3, one), (1, one), (3, one), (3, two), (4, slice(0)), (1, slice(0))):
        post_changes(webhook.address, HISTORY, nights.add(count, slow), None)
        counts.append(len(webhook.texts))
    assert counts == [0, 1, 1, 1, 2, 3, 3]
    assert [text.split()[2] for text in webhook.texts] == ["FAILED", "FAILED", "passed"]


@pytest.mark.parametrize("status", [500, 302, None])
def test_a_change_outlives_failed_posts_and_no_error_tells_the_address(webhook, status, capsys):
    check, webhook.status = Nights().add(), status
    post_changes(webhook.address, HISTORY, check, "it hung")
    post_changes(webhook.address, HISTORY, check, None)
    said = capsys.readouterr().err
    assert "2 messages" in said and SECRET not in said + (HISTORY / STATE_FILE).read_text()
    webhook.status = 200
    for _ in range(2):
        post_changes(webhook.address, HISTORY, check, None)
    assert [text.split()[2] for text in webhook.texts] == ["FAILED", "passed"]


def test_a_history_that_cannot_be_checked_is_news_after_a_failed_measuring(webhook):
    post_changes(webhook.address, HISTORY, Nights().add(), "it hung")
    post_changes(webhook.address, HISTORY, None, "a newer format")
    assert "a newer format" in webhook.texts[1]


def test_a_damaged_state_posts_what_holds_now(webhook):
    check = Nights().add()
    (HISTORY / STATE_FILE).write_text('{"outcome": 1')
    post_changes(webhook.address, HISTORY, check, None)
    assert len(webhook.texts) == 1


def test_users_text_is_no_slack_markup(webhook):
    post_changes(webhook.address, HISTORY, Nights().add(extra=row(time_us=None, status="failed", reason=HOSTILE)), None)
    [text] = webhook.texts
    assert "&lt;!channel&gt;" in text and "&amp;amp;" in text and text.count("`") == 6
    assert not any(markup in text for markup in ("<", ">", "@here", "\x1b"))


@pytest.mark.parametrize("address", ["127.0.0.1/{}", "ftp://127.0.0.1/{}", "http://127.0.0.1:x/{}", "http://[/{} a"])
def test_a_bad_address_is_refused_unquoted_before_anything_runs(address):
    said = call(f"nightly --webhook '{address.format(SECRET)}'", expect=2).output
    assert "the webhook must be" in said and SECRET not in said


def test_a_report_of_no_known_format_is_refused_before_anything_runs():
    assert ".md, .xml or .prom" in call("nightly --report check.txt", expect=2).stderr
