"""The options that say what a cluster is held to."""

from dataclasses import replace
from typing import Any

import click

from collbench.audit.verdict import with_baseline
from collbench.cli.config import read_toml
from collbench.cli.help import section
from collbench.cli.stored import RUN
from collbench.cli.values import PATH, Rate, Ratio
from collbench.core.errors import UsageError
from collbench.core.units import BitRate
from collbench.results.expectations.references import References, Thresholds
from collbench.results.reader import read_run

_TITLE = "What to expect"

link_options = section(
    _TITLE,
    click.option(
        "--link-rate", type=Rate(), help="The rate of one NIC, such as 400Gbit or 50GB.  [default: as the NICs say]"
    ),
    click.option(
        "--nics-per-node",
        type=click.IntRange(1, 1024),
        help="The NICs that carry a node's traffic.  [default: as the run tells, or one for each rank]",
    ),
    click.option("--oversubscription", type=Ratio(), help="The fabric's, by design, as 2 or 2:1.  [default: 1]"),
)
baseline_option = section(
    _TITLE,
    click.option(
        "--baseline",
        type=RUN,
        help="A run on healthy hardware, whose bandwidth is expected: a folder, a label or latest.",
    ),
)
reference_options = section(
    _TITLE,
    link_options,
    baseline_option,
    click.option("--thresholds", type=PATH, metavar="FILE.toml", help="The site's own thresholds."),
)


def with_given(references: References, given: dict[str, Any]) -> References:
    if path := given.get("baseline"):
        references = with_baseline(references, read_run(path))
        if not references.baseline:
            raise UsageError(f"{path} has no bandwidth between nodes or GPUs to serve as a baseline")
    if path := given.get("thresholds"):
        references = replace(references, thresholds=Thresholds.of(read_toml(path), path))
    if rate := given["link_rate"]:
        references = replace(references, link_gb_per_s=float(rate), rates_in_bits=isinstance(rate, BitRate))
    return replace(references, **{name: given[name] for name in ("nics_per_node", "oversubscription") if given[name]})
