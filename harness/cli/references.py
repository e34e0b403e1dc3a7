"""The options that say what a cluster is held to."""

from dataclasses import replace
from typing import Any

import click

from collbench.audit.references import References, Thresholds
from collbench.audit.verdict import baseline_of
from collbench.cli.config import read_toml
from collbench.cli.options import together
from collbench.cli.values import PATH, Rate
from collbench.core.errors import UsageError
from collbench.results.reader import read_run

reference_options = together(
    click.option("--link-rate", type=Rate(), help="Of one rail, such as 400Gbit or 50GB.  [default: as the NICs say]"),
    click.option("--baseline", type=PATH, metavar="RUN", help="An earlier run that this one must match."),
    click.option("--thresholds", type=PATH, metavar="FILE.toml", help="The site's own thresholds."),
)


def with_given(references: References, given: dict[str, Any]) -> References:
    if given["link_rate"]:
        references = replace(references, link_gb_per_s=given["link_rate"])
    if given["thresholds"]:
        references = replace(references, thresholds=Thresholds.of(read_toml(given["thresholds"]), given["thresholds"]))
    if given["baseline"]:
        references = replace(references, baseline=baseline_of(read_run(given["baseline"])))
        if not references.baseline:
            raise UsageError(f"{given['baseline']} has no bandwidth between nodes or GPUs to serve as a baseline")
    return references
