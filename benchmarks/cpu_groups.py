"""TP, PP and DP groups on 8 CPU ranks, beside a torchrun launch of a plain loop for each axis."""

import json
import os
import statistics
import sys
import tempfile
from pathlib import Path

import click
from commands import timed, timed_rows

from collbench.core.grouping import grouped


def plan_like(rows):
    """The plain loop's task: the same cases, to the precision that collbench reached in each."""
    cases = grouped(rows, lambda row: (row["op"], row["size_bytes"]))
    return {
        "groups": sorted({tuple(row["ranks"]) for row in rows}),
        "cases": [
            {
                "op": op,
                "size_bytes": size,
                "calls": each[0]["calls_per_sample"],
                "precision": statistics.median(
                    (row["time_high_us"] - row["time_low_us"]) / 2 / row["time_us"] for row in each
                ),
            }
            for (op, size), each in cases.items()
        ],
    }


@click.command(help=__doc__)
@click.option("--sizes", default="-b 1K -e 4M -f 16", show_default=True)
def main(sizes):
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    ours, rows = timed_rows(f"run --backend gloo --ranks 8 --tp 2 --pp 2 {sizes}")
    with tempfile.TemporaryDirectory() as folder:
        theirs = reached = cases = 0
        for axis in ("tp", "dp", "pp"):
            plan, file = plan_like([row for row in rows if row["group"] == axis]), Path(folder) / f"{axis}.json"
            file.write_text(json.dumps(plan))
            torchrun = ["-m", "torch.distributed.run", "--nproc-per-node=8", "--master-addr=127.0.0.1"]
            seconds, output = timed(sys.executable, *torchrun, Path(__file__).with_name("plain_loop.py"), file)
            theirs, reached, cases = theirs + seconds, reached + int(output.split()[-1]), cases + len(plan["cases"])
    print(f"collbench {ours:.1f} s; plain loops {theirs:.1f} s, as precise in {reached} of {cases} cases")
    print(f"{theirs / ours:.2f}x faster")


if __name__ == "__main__":
    main()
