"""A stand-in for MPS's control daemon, whose server ends only when it is killed."""

import sys

_CONTROL = """
import json, os, sys, time
pipe = os.environ["CUDA_MPS_PIPE_DIRECTORY"] + "/control"
if sys.argv[1:] == ["-f"]:
    if not os.fork():
        time.sleep(1000)
        os._exit(0)
    open("started", "w").write(pipe)
    open("starts", "a").write(".")
    open(pipe + ".new", "w").write(json.dumps(os.environ.get("CUDA_VISIBLE_DEVICES")))
    os.rename(pipe + ".new", pipe)
    while os.path.exists(pipe):
        time.sleep(0.01)
elif input() == "quit":
    os.remove(pipe)
    open("quit", "w")
"""


def mps_control(folder):
    """Returns the folder, for the PATH."""
    program = folder / "nvidia-cuda-mps-control"
    program.write_text(f"#!{sys.executable}{_CONTROL}")
    program.chmod(0o755)
    return folder
