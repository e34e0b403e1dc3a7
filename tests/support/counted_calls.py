"""Notes in calls-RANK.txt each call that a collective makes: "c" if it is checked, "t" if timed, else "w"."""

import sys
from pathlib import Path

from collbench.workloads.collectives.plain import AllReduce


def bind(self, source, target, real=AllReduce.bind):
    call = real(self, source, target)

    def noted():
        with Path(f"calls-{self.group_rank}.txt").open("a") as file:
            file.write({"check": "c", "_windows": "t"}.get(sys._getframe(1).f_code.co_name, "w"))
        call()

    return noted


AllReduce.bind = bind
