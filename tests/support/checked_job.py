"""A DDP job that calls collbench before and after it starts its process group. It takes FUNCTION KEY=VALUE..."""

import json
import os
import sys
from functools import partial
from pathlib import Path

import torch
import torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel

import collbench

call = partial(getattr(collbench, sys.argv[1]), backend="gloo", **dict(word.split("=") for word in sys.argv[2:]))
before = call()

if "SLURM_PROCID" in os.environ:
    os.environ |= {"RANK": os.environ["SLURM_PROCID"], "WORLD_SIZE": os.environ["SLURM_NTASKS"]}
dist.init_process_group("gloo")
torch.manual_seed(dist.get_rank())
model = DistributedDataParallel(torch.nn.Linear(8, 1))
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
store = dist.distributed_c10d._get_default_store()
dist.barrier()
keys = store.num_keys()

after = call()

new_keys, losses = store.num_keys() - keys, []
for _ in range(20):
    batch = torch.randn(64, 8)
    loss = (model(batch) - batch.sum(1, keepdim=True)).square().mean()
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    losses.append(loss.item())

outcome = {
    "results": [[repr(each), getattr(each, "bad_host_names", None)] for each in (before, after)],
    "sees_the_run": after.path.exists(),
    "new_keys": new_keys,
    "learnt": losses[-1] < losses[0] / 100,
    "weights": model.module.weight.tolist(),
}
Path(f"rank{dist.get_rank()}.json").write_text(json.dumps(outcome))
dist.destroy_process_group()
