"""Moving chunks to their reducers, coded or not, and counting the bytes."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from typing import Any

from codedla._checks import Array
from codedla.drivers.mapreduce import routes, trial
from codedla.drivers.mapreduce.routes import Routes
from codedla.drivers.mapreduce.stages import Answers, Letters, Stages
from codedla.drivers.mapreduce.trial import Verdict
from codedla.drivers.mapreduce.worker import Delivery, Group, JobBlock, Need
from codedla.pools import hosts
from codedla.pools.runtime import Runtime

_Coded = dict[int, list[tuple[Group, dict[int, Array]]]]  # by receiver, for its `Delivery`


class Shuffle:
    def __init__(self, stages: Stages, runtime: Runtime, code: str) -> None:
        self._stages, self._code = stages, code
        self._machines = [place.machine for place in runtime.places()]
        self._roots_machine = hosts.here().machine
        self._hops = 1 if runtime.route == "direct" else 2  # of a letter
        self._verdict: Verdict | None = None
        self._earlier = trial.verdicts_of(runtime)
        self._bytes: Counter[str] = Counter()
        self._groups = 0

    def run(self, needs: list[Need], sources: list[list[int]], epoch: int) -> list[Need]:
        """Return the needs that were met. They are all, unless some worker became a suspect."""
        if (chosen := self._choose(needs, sources)) is None:
            return []
        if (coded := self._gather_packets(chosen)) is None:
            return []
        return self._deliver(chosen, coded, epoch)

    def _choose(self, needs: list[Need], sources: list[list[int]]) -> Routes | None:
        if self._code == "uncoded":
            self._verdict = Verdict(False, "as asked")
        if self._verdict is None or self._verdict.coded:
            coded = routes.coded(needs, sources, self._machines, self._stages.placement)
            self._verdict = self._verdict or self._judge(coded, sources)
            if self._verdict is None:
                return None
            if self._verdict.coded:
                return coded
        return routes.plain(needs, sources, self._machines)

    def _judge(self, coded: Routes, sources: list[list[int]]) -> Verdict | None:
        if not coded.groups:
            return Verdict(False, "nothing could be coded, which takes equal copies of many parts")
        if self._code == "xor":
            return Verdict(True, "as asked")
        if len(set(self._machines)) == 1:
            return Verdict(False, "the workers share one machine")
        if (nbytes := coded.downloads().total()) < trial.LEAST_BYTES:
            return Verdict(False, "the shuffle is too small to gain")
        kind = tuple(self._machines), self._stages.placement.copies, nbytes.bit_length()
        if (verdict := self._earlier.find(kind)) is not None:
            return verdict
        needs = [need for group in coded.groups for need in group.needs]
        verdict = trial.judge(self._stages, routes.plain(needs, sources, self._machines), coded)
        if verdict is not None:
            self._earlier.keep(kind, verdict)
        return verdict

    def _gather_packets(self, chosen: Routes) -> _Coded | None:
        coded: _Coded = defaultdict(list)
        if not chosen.groups:
            return coded
        duties: dict[int, list[Group]] = defaultdict(list)
        for group in chosen.groups:
            for sender in filter(group.packets.lengths.get, group.packets.lengths):
                duties[sender].append(group)
        uploads = chosen.uploads()
        stage = Answers(self._stages, dict(uploads))
        whole = self._stages.run(lambda w: (JobBlock.encode, duties[w]), stage)
        self._bytes["packet"] += sum(uploads[w] for w in stage.answers)
        self._count_with_root((w, uploads[w]) for w in stage.answers)
        if not whole:
            return None
        self._groups = max(self._groups, len(chosen.groups))
        arrived = {sender: iter(packets) for sender, packets in stage.answers.items()}
        for group in chosen.groups:
            packets = {w: next(arrived[w]) for w, size in group.packets.lengths.items() if size}
            for need in group.needs:
                segments = group.packets.segments(need.receiver)
                theirs = {w: packets[w][: span.stop - span.start] for w, span in segments}
                coded[need.receiver].append((group, theirs))
        return coded

    def _deliver(self, chosen: Routes, coded: _Coded, epoch: int) -> list[Need]:
        carried = [(sender, need) for sender, needs in chosen.plain.items() for need in needs]
        carried += [(need.receiver, need) for group in chosen.groups for need in group.needs]
        letters = chosen.letters()
        expected = Counter(receiver for _, receiver in letters)

        def request(w: int) -> tuple[Any, ...]:
            return JobBlock.deliver, Delivery(epoch, chosen.plain.get(w, []), expected[w], coded[w])

        stage = Letters(self._stages, [(sender, need.receiver) for sender, need in carried])
        self._stages.run(request, stage)
        self._count_with_root(chosen.downloads().items())
        for (sender, receiver), size in letters.items():
            self._bytes["plain"] += size
            self._count(size, self._machines[sender], self._machines[receiver], self._hops)
        return [need for sender, need in carried if (sender, need.receiver) not in stage.missing]

    def _count_with_root(self, sizes: Iterable[tuple[int, int]]) -> None:
        for worker, size in sizes:
            self._count(size, self._machines[worker], self._roots_machine, 1)

    def _count(self, size: int, one: str, other: str, hops: int) -> None:
        self._bytes["wire"] += hops * size
        if one != other:
            self._bytes["network"] += size

    def facts(self, intermediate: int) -> dict[str, Any]:
        """Return the report's ``map_reduce``."""
        coded, reason = self._verdict or Verdict(False, "there was nothing to send")
        sizes = {name: self._bytes[name] for name in ("packet", "plain", "wire", "network")}
        code = "xor" if coded else "uncoded"
        summary = (
            f"code {code} ({reason}). Of {intermediate:,} intermediate bytes, workers sent "
            f"{sizes['packet']:,} in packets and {sizes['plain']:,} plainly. With all hops "
            f"that made {sizes['wire']:,}, and {sizes['network']:,} went between machines"
        )
        return {
            "code": code,
            "reason": reason,
            "groups": self._groups,
            "intermediate_bytes": intermediate,
            **{f"{name}_bytes": size for name, size in sizes.items()},
            "summary": summary,
        }
