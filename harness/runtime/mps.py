"""A private MPS daemon, so that ranks on one GPU run side by side instead of in time slices."""

import asyncio
import os
import shutil
import signal
import subprocess
import time
from contextlib import suppress
from functools import partial

from collbench.launchers.processes import die_with
from collbench.runtime.connection import GRACE_SECONDS
from collbench.runtime.scratch import Scratch

_CONTROL = "nvidia-cuda-mps-control"


class MpsDaemon:
    def __init__(self) -> None:
        self._process: subprocess.Popen[bytes] | None = None

    async def start(self) -> str | None:
        """Returns the clients' pipe directory, or None where the site has its own MPS, or none at all."""
        await self.stop()
        if "CUDA_MPS_PIPE_DIRECTORY" in os.environ or not shutil.which(_CONTROL):
            return None
        self._scratch = Scratch()
        self._process = subprocess.Popen(
            [_CONTROL, "-f"],
            env=self._environment(),
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
            preexec_fn=partial(die_with, os.getpid(), signal.SIGTERM),
        )
        self._scratch.take_along(self._process.pid)  # the server, which the daemon starts
        deadline = time.monotonic() + GRACE_SECONDS
        while self._process.poll() is None and time.monotonic() < deadline:
            if (self._scratch.path / "control").exists():
                return str(self._scratch.path)
            await asyncio.sleep(0.01)
        await self.stop()
        return None

    async def stop(self) -> None:
        if self._process is None:
            return
        process, self._process = self._process, None
        with suppress(subprocess.TimeoutExpired):
            subprocess.run([_CONTROL], input=b"quit\n", env=self._environment(), capture_output=True, timeout=2)
            process.wait(1)
        # A server that lost a client in mid-kernel does not quit.
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()
        self._scratch.remove()

    def _environment(self) -> dict[str, str]:
        folder = str(self._scratch.path)
        return {**os.environ, "CUDA_MPS_PIPE_DIRECTORY": folder, "CUDA_MPS_LOG_DIRECTORY": folder}
