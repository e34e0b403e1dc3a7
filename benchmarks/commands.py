"""Times a command from its start to its exit."""

import json
import os
import shlex
import subprocess
import sys
import tempfile
import time

import click

COLLBENCH = shlex.split(os.environ.get("COLLBENCH_COMMAND", "")) or [sys.executable, "-m", "collbench"]


def timed(*command, **options):
    """The seconds, and the standard output."""
    began = time.perf_counter()
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    if done.returncode:
        said = "" if done.stdout.startswith("{") else done.stdout[-2000:]  # nccl-tests prints its errors there
        raise click.ClickException(f"{' '.join(map(str, command))} failed:\n{said}{done.stderr[-2000:]}")
    return time.perf_counter() - began, done.stdout


def timed_rows(arguments, launcher=(), **options):
    """The seconds, and the measurements of a collbench command."""
    with tempfile.TemporaryDirectory() as out:
        seconds, output = timed(*launcher, *COLLBENCH, *arguments.split(), "--out", out, "--json", **options)
    return seconds, json.loads(output)["measurements"]
