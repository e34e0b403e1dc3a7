"""collbench export"""

import sys
from pathlib import Path

import click

from collbench.cli.config import config_option
from collbench.cli.help import Command
from collbench.cli.stored import RUN
from collbench.core.errors import UsageError
from collbench.core.files import replace_file
from collbench.results.exporters import FORMATS, export
from collbench.results.reader import read_run


@click.command(
    "export",
    cls=Command,
    examples=["collbench export latest --out run.csv", "collbench export latest --format markdown"],
)
@click.argument("run", type=RUN)
@click.option(
    "--format",
    "name",
    type=click.Choice(list(FORMATS)),
    help="What to write.  [default: by the suffix of --out, or csv]",
)
@click.option(
    "--out", "-o", type=click.Path(dir_okay=False, path_type=Path), help="The file.  [default: standard output]"
)
@config_option
def command(run: Path, name: str | None, out: Path | None) -> None:
    """Write a stored run in another format.

    RUN is a run's folder, a label or `latest`. A history's folder stands for its newest run.
    """
    out = None if str(out) == "-" else out
    by_suffix = {suffix: each for each, (_, suffix) in FORMATS.items() if suffix}
    name = name or (by_suffix.get(out.suffix.lower()) if out else "csv")
    if name is None:
        raise UsageError(f"the suffix of {out} names no format: give --format, or use {', '.join(by_suffix)}")
    if name == "parquet" and not out and sys.stdout.isatty():
        raise UsageError("Parquet is not text: give --out")
    content = export(read_run(run), name)
    if out:
        replace_file(out, content)
    else:
        click.echo(content, nl=False)
