"""The ranks that share a GPU, and their MPS daemons."""

from dataclasses import replace

from collbench.backends.setup import Setup
from collbench.core.grouping import grouped
from collbench.core.records import RankInfo
from collbench.runtime.connection import GRACE_SECONDS
from collbench.runtime.control_server import ControlServer
from collbench.runtime.protocol import MpsState, StartMps, StopMps
from collbench.runtime.ranks import device_index

_MPS_SECONDS = 4 * GRACE_SECONDS


class Sharing:
    """Foreseen from what each rank sees, since a worker must know before it opens its device."""

    def __init__(self, server: ControlServer, rank_infos: list[RankInfo], allowed: bool) -> None:
        self._server = server
        self.mps_folders: dict[int, str] = {}
        self._without_mps = False
        views = {
            rank: (each.probe.machine, each.probe.visible_devices)
            for rank, each in sorted(server.handshakes.items())
            if allowed and each.probe.device.devices
        }
        places = grouped(views, lambda rank: (views[rank], device_index(rank_infos[rank])))
        self._sharers = {rank: ranks for ranks in places.values() for rank in ranks}
        crowded = {view for (view, _), ranks in places.items() if len(ranks) > 1}
        self._views = {rank: view for rank, view in views.items() if view in crowded}

    def added_to(self, setup: Setup) -> Setup:
        if setup.rank not in self._views:
            return setup
        sharers = self._sharers[setup.rank]
        return replace(
            setup,
            shared_device=True,
            mps_folder=self.mps_folders.get(setup.rank),
            sharers=len(sharers),
            poses_as_host=len({self._server.hosts[each] for each in sharers}) > 1,
        )

    async def start_mps(self) -> None:
        """One daemon for each machine and view, under the first supervisor there."""
        if self._without_mps:
            return
        views = {rank: view for rank, view in self._views.items() if rank not in self._server.lost}
        owners = {view: rank for rank, view in reversed(views.items())}
        answers = await self._server.ask(owners.values(), StartMps(), MpsState, _MPS_SECONDS)
        folders = {rank: answers[owners[view]].folder for rank, view in views.items() if owners[view] in answers}
        self.mps_folders = {rank: folder for rank, folder in folders.items() if folder}

    async def give_up_mps(self) -> None:
        """For the rest of the run."""
        await self._server.ask(self.mps_folders, StopMps(), MpsState, _MPS_SECONDS)
        self.mps_folders, self._without_mps = {}, True
