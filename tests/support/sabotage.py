"""Makes one rank misbehave, as SABOTAGE="what,rank[,bytes]" says. Installed by importing it."""

import os
import time

from collbench.backends.comm import Library
from collbench.backends.torch_comm import TorchComm
from collbench.measure.timing import Timer
from collbench.workloads.collectives import composites  # noqa: F401 - loads every subclass
from collbench.workloads.collectives.plain import Collective

WHAT, RANK, *SIZE = os.environ["SABOTAGE"].split(",")
guilty = False


def open_library(self, setup, real=Library.__init__):
    global guilty
    guilty = setup.rank == int(RANK)
    real(self, setup)


def spoil(bind):
    def spoiled(self, source, target):
        call = bind(self, source, target)
        if not guilty or (SIZE and self.size_bytes != int(SIZE[0])):
            return call

        def swap_chunks():
            call()
            halves = target[: len(target) // 2 * 2].view(2, -1)
            halves.copy_(halves.flip(0))

        def drop_rank():
            # Sends what changes no sum, product, minimum or maximum.
            source.fill_({"prod": 1, "min": 120}.get(self.redop, 0))
            call()

        def leave_untouched():
            before = target.clone()
            call()
            target.copy_(before)

        def fail():
            raise RuntimeError("the library broke")

        def tell():
            raise RuntimeError(f"refused: {os.environ['HF_TOKEN']}")

        def tell_and_die():
            os.write(2, f"{os.environ['GLOO_PROXY']} refused: {os.environ['HF_TOKEN']}".encode())
            os._exit(1)

        misdeeds = {"tell": tell, "tell_and_die": tell_and_die, "abort": os.abort}
        misdeeds |= {"swap": swap_chunks, "drop": drop_rank, "untouched": leave_untouched, "raise": fail}
        return misdeeds.get(WHAT, call)

    return spoiled


def prepare(self, count, real=Collective.prepare):
    if guilty and WHAT == "stall" and (not SIZE or self.size_bytes == int(SIZE[0])):
        time.sleep(1000)
    return real(self, count)


def barrier(self, real=TorchComm.barrier):
    if WHAT != "untouched":
        real(self)


def subclasses(kind):
    return [found for child in kind.__subclasses__() for found in (child, *subclasses(child))]


Library.__init__, Collective.prepare, TorchComm.barrier = open_library, prepare, barrier
for kind in subclasses(Collective):
    if "bind" in vars(kind):
        kind.bind = spoil(kind.bind)


def keep_sending(self, released, real=Timer.keep_sending):
    if guilty and WHAT == "wait":  # inside a call, as on a broken path
        self._heartbeat.enter_call()
        time.sleep(1000)
    real(self, released)


Timer.keep_sending = keep_sending
