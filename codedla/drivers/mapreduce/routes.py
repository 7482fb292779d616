"""How chunks get to their reducers: as letters between workers, or in packets through the root.

MPI and sockets have no multicast. A packet that its sender wrote to r workers would load its link
as much as the plain chunks do. So it goes once to the root, which copies it to the receivers. That
spares the workers' links, and loads the root's with the whole shuffle.
"""

from collections import Counter, defaultdict
from typing import NamedTuple

from codedla.codes.mapreduce import Packets, Placement
from codedla.drivers.mapreduce.worker import Group, Need


class Routes(NamedTuple):
    plain: dict[int, list[Need]]  # by sender
    groups: list[Group]

    def letters(self) -> Counter[tuple[int, int]]:
        """Return the plain bytes by sender and receiver, which differ."""
        sizes: Counter[tuple[int, int]] = Counter()
        for sender, needs in self.plain.items():
            for need in needs:
                if need.receiver != sender:
                    sizes[sender, need.receiver] += sum(need.sizes)
        return sizes

    def uploads(self) -> Counter[int]:
        return sum((Counter(group.packets.lengths) for group in self.groups), Counter())

    def downloads(self) -> Counter[int]:
        return sum((Counter(group.packets.sizes) for group in self.groups), Counter())


def plain(needs: list[Need], sources: list[list[int]], machines: list[str]) -> Routes:
    """Send each from the nearest of its batch's ``sources``, and then from the least busy."""
    sends: dict[int, list[Need]] = defaultdict(list)
    sent: Counter[int] = Counter()
    for need in sorted(needs, key=lambda need: -sum(need.sizes)):
        to = need.receiver
        choices = [(w != to, machines[w] != machines[to], sent[w], w) for w in sources[need.batch]]
        _, far, _, sender = min(choices)
        sends[sender].append(need)
        if far or sender != to:
            sent[sender] += sum(need.sizes)
    return Routes(sends, [])


def coded(
    needs: list[Need], sources: list[list[int]], machines: list[str], placement: Placement
) -> Routes:
    """Code all that can be: where every copy of a batch is a source, and a partner exists."""
    wishes: dict[tuple[int, ...] | None, list[Need]] = defaultdict(list)
    for need in needs:
        holders = sources[need.batch]
        usable = len(holders) == placement.copies and need.receiver not in holders
        wishes[placement.group(need.batch, need.receiver) if usable else None].append(need)
    groups, rest = [], []
    for members, theirs in wishes.items():
        if members is None or len(theirs) < 2:
            rest += theirs
        else:
            sizes = dict.fromkeys(members, 0) | {need.receiver: sum(need.sizes) for need in theirs}
            groups.append(Group(Packets(sizes), theirs))
    return Routes(plain(rest, sources, machines).plain, groups)
