"""The daemon and the channel that NVLink between nodes needs."""

from collbench.hosts.host import Host, Note, Notes


def check(host: Host) -> Notes:
    if not any(gpu.fabric["cluster"] for gpu in host.driver.gpus):
        return
    # Warnings only: many sites start IMEX for each job.
    if not any(host.system.root.glob("dev/nvidia-caps-imex-channels/channel*")):
        yield Note("warning", "no channel in /dev/nvidia-caps-imex-channels, so NVLink cannot be used between nodes")
    state = (host.system.run("nvidia-imex-ctl", "-q") or "").strip()
    if not state:
        yield Note("not checked", "nvidia-imex-ctl -q gave no answer")
    elif state == "READY":
        yield Note("ok", "the daemon is ready, and there is a channel")
    else:
        yield Note("warning", f"the daemon says {state.splitlines()[0]}, not READY. See nvidia-imex-ctl -N")
