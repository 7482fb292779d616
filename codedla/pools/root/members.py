"""Which workers there are, where they run, and which of them are in use."""

from codedla.pools import hosts
from codedla.pools.hosts import Place

_NAMED = 12


class Members:
    def __init__(self, in_use: int) -> None:
        self.launched = 0
        self.in_use = list(range(in_use))
        self.places: dict[int, Place] = {}
        self.threads: list[int] = []  # the root's, then each worker's
        self.crowded = False  # those in use share cores
        self.own_cores: set[int] = set()  # the ranks that share none, not even with the root
        self.dead: set[int] = set()
        self.lost: set[int] = set()  # silent for so long that a driver has left them out
        self.losses = 0  # grows with each death or exclusion, so that drivers look at once
        self.gone: set[int] = set()  # said Bye

    def unheard(self) -> list[int]:
        """Return the living who have yet to say Hello."""
        return [w for w in range(self.launched) if w not in self.places and w not in self.dead]

    def silent(self) -> list[int]:
        """Return the living who have yet to say Bye."""
        return [w for w in range(self.launched) if w not in self.gone and w not in self.dead]

    def share_cores(self) -> None:
        mine = hosts.here()
        unknown = mine._replace(host="unknown")
        places = [self.places.setdefault(w, unknown) for w in range(self.launched)]
        shares = hosts.core_shares([mine, *places])
        self.threads = [max(1, int(share)) for share in shares]
        self.own_cores = {rank for rank, share in enumerate(shares) if share >= 1}

    def use(self, workers: list[int]) -> None:
        shares = hosts.core_shares([self.places[worker] for worker in workers])
        self.in_use = workers
        self.crowded = min(shares) < 1

    def names(self, workers: list[int]) -> str:
        listed = ", ".join(map(self._name, workers[:_NAMED]))
        return listed if len(workers) <= _NAMED else f"{listed} and {len(workers) - _NAMED} more"

    def _name(self, worker: int) -> str:
        host = f" on {self.places[worker].host}" if worker in self.places else ""
        return f"worker {worker} (rank {worker + 1}{host})"
