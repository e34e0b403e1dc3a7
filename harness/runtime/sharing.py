"""The ranks that share a GPU, and their MPS daemons."""

from collbench.core.grouping import grouped
from collbench.core.records import RankInfo
from collbench.runtime.connection import GRACE_SECONDS, Message
from collbench.runtime.control_server import Hub
from collbench.runtime.ranks import device_index


class Sharing:
    """Foreseen from what each rank sees, since a worker must know before it opens its device."""

    def __init__(self, hub: Hub, rank_infos: list[RankInfo], allowed: bool) -> None:
        self._hub = hub
        self.mps_folders: dict[int, str] = {}
        self._without_mps = False
        views = {
            rank: (greeting["machine"], greeting["visible"])
            for rank, greeting in sorted(hub.greetings.items())
            if allowed and greeting["survey"]["devices"]
        }
        places = grouped(views, lambda rank: (views[rank], device_index(rank_infos[rank])))
        self._sharers = {rank: ranks for ranks in places.values() for rank in ranks}
        crowded = {view for (view, _), ranks in places.items() if len(ranks) > 1}
        self._views = {rank: view for rank, view in views.items() if view in crowded}

    def setup_of(self, rank: int) -> Message:
        """Its fields of a worker's Setup."""
        sharers = self._sharers.get(rank, [rank])
        return {
            "shared_device": rank in self._views,
            "mps_folder": self.mps_folders.get(rank),
            "sharers": len(sharers),
            "poses_as_host": len({self._hub.hosts[each] for each in sharers}) > 1,
        }

    async def start_mps(self) -> None:
        """One daemon for each machine and view, under the first supervisor there."""
        if self._without_mps:
            return
        views = {rank: view for rank, view in self._views.items() if rank not in self._hub.lost}
        owners = {view: rank for rank, view in reversed(views.items())}
        answers = await self._hub.poll(list(owners.values()), {"do": "start_mps"}, 4 * GRACE_SECONDS)
        folders = {rank: answers[owners[view]].get("folder") for rank, view in views.items()}
        self.mps_folders = {rank: folder for rank, folder in folders.items() if folder}

    async def give_up_mps(self) -> None:
        """For the rest of the run."""
        await self._hub.poll(sorted(self.mps_folders), {"do": "stop_mps"}, 4 * GRACE_SECONDS)
        self.mps_folders, self._without_mps = {}, True
