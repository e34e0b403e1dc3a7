"""The ranks that share a GPU, and their MPS daemons."""

from collections import Counter

from collbench.execution.seating import device_index
from collbench.launchers.channel import GRACE_SECONDS
from collbench.launchers.hub import Hub
from collbench.results.records import Seat


class Sharing:
    """Foreseen from what each rank sees, since a worker must know before it opens its device."""

    def __init__(self, hub: Hub, seats: list[Seat], allowed: bool) -> None:
        self._hub = hub
        self.mps_folders: dict[int, str] = {}
        views = {
            rank: (greeting["host"], greeting["visible"])
            for rank, greeting in sorted(hub.greetings.items())
            if allowed and greeting["survey"]["devices"]
        }
        places = Counter((view, device_index(seats[rank])) for rank, view in views.items())
        crowded = {view for (view, _), count in places.items() if count > 1}
        self._views = {rank: view for rank, view in views.items() if view in crowded}

    def __contains__(self, rank: int) -> bool:
        return rank in self._views

    async def start_mps(self) -> None:
        """One daemon for each host and view, under the first supervisor there."""
        views = {rank: view for rank, view in self._views.items() if rank not in self._hub.lost}
        owners = {view: rank for rank, view in reversed(views.items())}
        answers = await self._hub.poll(list(owners.values()), {"do": "start_mps"}, 4 * GRACE_SECONDS)
        folders = {rank: answers[owners[view]].get("folder") for rank, view in views.items()}
        self.mps_folders = {rank: folder for rank, folder in folders.items() if folder}
