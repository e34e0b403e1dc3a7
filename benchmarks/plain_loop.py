"""The timing loop that people write by hand, for one axis under torchrun. cpu_groups.py starts it."""

import json
import sys
import time
from pathlib import Path

import numpy as np
import torch
import torch.distributed as dist

from collbench.core.statistics import FEWEST_SAMPLES, median_interval

# Without a limit, a noisy case would never end. Stopping early only flatters this side.
MOST_SECONDS = 3


def make_call(op, size_bytes, ranks, group):
    whole = torch.zeros(size_bytes // 4)
    share, other = torch.zeros(len(whole) // len(ranks)), torch.zeros_like(whole)
    place = ranks.index(dist.get_rank())

    def sendrecv():
        works = [dist.irecv(other, ranks[place - 1])] if place else []
        works += [dist.isend(whole, ranks[place + 1])] if place + 1 < len(ranks) else []
        for work in works:
            work.wait()

    return {
        "all_reduce": lambda: dist.all_reduce(whole, group=group),
        "all_gather": lambda: dist.all_gather_single(whole, share, group=group),
        "reduce_scatter": lambda: dist.reduce_scatter_single(share, whole, group=group),
        "sendrecv": sendrecv,
    }[op]


def main():
    plan = json.loads(Path(sys.argv[1]).read_text())
    dist.init_process_group("gloo")
    group, _ = dist.new_subgroups_by_enumeration(plan["groups"])
    ranks = next(each for each in plan["groups"] if dist.get_rank() in each)
    reached = 0
    for case in plan["cases"]:
        call, samples, began = make_call(case["op"], case["size_bytes"], ranks, group), [], time.perf_counter()
        call()
        while True:
            dist.barrier()
            start = time.perf_counter()
            for _ in range(case["calls"]):
                call()
            figures = torch.tensor([time.perf_counter() - start, time.perf_counter() - began])
            dist.all_reduce(figures, dist.ReduceOp.MAX)
            samples.append(float(figures[0]))
            if len(samples) >= FEWEST_SAMPLES:
                low, high = median_interval(np.array(samples))
                precise = (high - low) / 2 / np.median(samples) <= case["precision"]
                if precise or figures[1] > MOST_SECONDS:
                    reached += precise
                    break
    if dist.get_rank() == 0:
        print(reached)
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
