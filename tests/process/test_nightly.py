import json
import shutil
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest

from support.commands import Launch, collbench, launcher, mpi_environment, plain_ranks, stand_in
from support.in_process import document
from support.webhook import SECRET, Webhook

PLANTED = stand_in("planted_times")
NIGHTLY = "nightly --budget 0.01 -b 1K -e 32K --out h"
GLOO = f"{NIGHTLY} --backend gloo"


def fill_history():
    """The one run becomes those of six earlier nights."""
    [first] = Path("h").glob("2*")
    info = json.loads((first / "run.json").read_text())
    for days in range(1, 7):
        started = datetime.now(UTC) - timedelta(days=days)
        copy = shutil.copytree(first, Path("h", f"{started:%Y%m%d}"))
        (copy / "run.json").write_text(json.dumps(info | {"started": started.isoformat()}))
    shutil.rmtree(first)


@pytest.fixture(scope="module")
def healthy_history(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(tmp_path_factory.mktemp("nightly"))
        assert "Nothing to judge yet" in collbench(GLOO, program=PLANTED).stdout
        fill_history()
        return Path("h").absolute()


@pytest.fixture
def history(healthy_history):
    shutil.copytree(healthy_history, "h")
    Path("h/index.html").unlink()


def sizes_of(run):
    return [each["size_bytes"] for each in document(f"show {run}")["measurements"]]


def test_a_passing_dip_is_measured_again_and_the_rest_is_not_missing(history):
    found = collbench(f"{GLOO} --json", program=PLANTED, env={"SLOW": "3,1"}).json
    first, repeat = found["measured"]
    assert (len(sizes_of(first)), sizes_of(repeat)) == (6, [2048, 4096, 8192])
    assert document(f"show {repeat}")["repeats"] == Path(first).name
    assert found["regressions"] == found["unconfirmed"] == document("regress h")["regressions"] == []
    assert Path("h/index.html").exists()


def test_every_rank_hears_of_a_regression_and_the_address_is_stored_nowhere(history):
    with Webhook() as webhook:
        arguments = f"{GLOO} --debug --report c.md --report c.xml --report c.prom --webhook {webhook.address}"
        environment = {"SLOW": "3,3", "COLLBENCH_WEBHOOK": webhook.address}
        ranks = plain_ranks(2, arguments, program=PLANTED, env=lambda _: environment)
        said = "".join(each.finish(1).stdout + each.stderr for each in ranks)
    [text] = webhook.texts
    assert all("200.0% slower" in each for each in (text, said, Path("c.md").read_text(), Path("c.xml").read_text()))
    assert "collbench_check_exit_code 1.0" in Path("c.prom").read_text()
    assert SECRET not in said
    assert not [file for file in Path().rglob("*") if file.is_file() and SECRET.encode() in file.read_bytes()]


def test_torchrun_measures_again_in_the_same_launch(history):
    found = Launch(f"{GLOO} --json", [*launcher("torchrun", 2), *PLANTED], {"SLOW": "3,3"}).finish(1)
    assert (found.json["exit_code"], len(found.json["measured"])) == (1, 2)


def test_mpi_measures_again_on_the_same_workers():
    def night(slow):
        environment = mpi_environment("mpich") | {"SLOW": slow}
        return collbench(f"{NIGHTLY} --backend mpi --json", program=PLANTED, env=environment).json

    night("1,1")
    fill_history()
    assert sizes_of(night("3,1")["measured"][1]) == [2048, 4096, 8192]


def test_a_first_night_that_fails_is_posted_and_has_its_page_though_a_report_cannot_be_written():
    Path("file").touch()
    with Webhook() as webhook:
        environment = {"SABOTAGE": "swap,1,4096", "COLLBENCH_WEBHOOK": f"{webhook.address}\n"}
        done = collbench(f"{GLOO} --op all_gather --report file/c.md", 1, program=stand_in("sabotage"), env=environment)
    assert "1 wrong" in webhook.texts[0] and "cannot write file/c.md" in done.stderr
    assert Path("h/index.html").exists()
