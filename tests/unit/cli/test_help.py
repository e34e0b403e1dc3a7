import re
import shlex

import click
import pytest

from collbench.cli.main import COMMANDS, load_command
from support.in_process import call, document


@pytest.mark.parametrize("name", COMMANDS)
def test_help_has_examples_of_its_own_command_and_explains_every_option(name):
    command, shown = load_command(name), call(f"{name} --help").stdout
    assert command.examples
    for example in command.examples:
        assert f"  {example}\n" in shown
        words = shlex.split(example)
        command.make_parser(click.Context(command)).parse_args(words[words.index(name, 1) + 1 :])
    options = {flag: each for each in command.params if getattr(each, "hidden", True) is False for flag in each.opts}
    assert command.reworded.keys() <= options.keys()
    for flag, option in options.items():
        assert flag in shown and not (option.help or "[").startswith("["), flag
    for block in re.split(r"^\S.*:$", shown, flags=re.MULTILINE):
        assert len(re.findall(r"^  -", block, re.MULTILINE)) <= 16


@pytest.mark.parametrize(("typed", "meant"), [("rnu", "run"), ("dashbord", "dashboard"), ("LIST", "list")])
def test_a_misspelt_command_gets_a_suggestion(typed, meant):
    assert f"Did you mean {meant!r}" in call(typed, 2).stderr


def test_a_word_like_no_command_gets_none():
    assert "Did you mean" not in call("xyzzy", 2).stderr


def test_a_large_layout_is_a_summary_with_a_way_to_get_it_all():
    options = "--preset deepseek-v3 --gpus-per-node 8"
    summary, whole = call(f"layout {options}").stdout, call(f"layout {options} --all").stdout
    assert len(summary.splitlines()) < 30 and "--all" in summary
    assert "127: [127, 255, 383, ..., 2047]" in summary
    assert all(str(group) in whole for group in document(f"layout {options}")["groups"]["pp"])


def test_a_summary_shows_the_first_group_that_crosses_a_node():
    assert "2: [6, 7, 8]  crosses nodes 0,1" in call("layout --world 96 --tp 3 --gpus-per-node 8").stdout


def test_a_summary_puts_no_dots_for_uneven_steps():
    summary = call("layout --world 128 --tp 16 --formula '(dp * TP + tp) ^ (tp // 8)'").stdout
    assert "0: [0, 1, 2, 3, 4, 5, 6, 7 and 8 more]" in summary
