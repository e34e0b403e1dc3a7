"""What pyxis and enroot add to a task's environment in a PyTorch image. As a program, it runs a command so."""

import os
import sys


def in_pytorch_image(task, hook=True, first_host=None):
    """`hook` is enroot's 50-slurm-pytorch.sh, which a site may leave out. It needs scontrol for `first_host`."""
    added = {"PYTORCH_VERSION": "2.8.0"}
    if hook:
        added |= {"WORLD_SIZE": task["SLURM_NTASKS"], "MASTER_PORT": str(61000 + int(task["SLURM_JOB_ID"]) % 4536)}
        added |= {"MASTER_ADDR": first_host} if first_host else {}
    return added | dict(task) | {"RANK": task["SLURM_PROCID"], "LOCAL_RANK": task["SLURM_LOCALID"]}


if __name__ == "__main__":
    os.execvpe(sys.argv[1], sys.argv[1:], in_pytorch_image(os.environ))
