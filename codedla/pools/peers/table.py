"""What a plenary round gathers: a table, with a row of the same width from each rank.

A row has a head, then the rank's own pieces as raw arrays, and then a label that gives their forms.
"""

import pickle
from collections.abc import Callable
from typing import Any

import numpy as np
from xxhash import xxh3_64_intdigest

from codedla.pools.wire import channels
from codedla.pools.work import Collector

_HEAD = np.dtype([(name, "<u8") for name in ("call", "label", "label_start", "label_stop")])
_ALIGNMENT = 64


def width_for(pieces: dict[int, Any]) -> int:
    """Return the bytes of a row that holds these, or 0 if none can."""
    if (forms := _forms(pieces)) is None:
        return 0
    return _aligned(_label_start(forms) + len(pickle.dumps(forms)))


class Table:
    """It serves round after round. A row of zeros is that of a rank that takes no part."""

    def __init__(self, rank: int, size: int, width: int) -> None:
        self.rows = np.zeros((size, width), np.uint8)
        heads = np.ndarray(size, _HEAD, self.rows, strides=(width,))
        self._rank = rank
        self._heads = heads
        self._calls = heads["call"]
        self._labels = heads["label"]
        self._rooms: dict[int, Any] | None = None  # for this rank's pieces
        self._known = b""  # the labels that the collector was made for
        self._collector: Collector | None = None
        self.used = b""  # how many of each rank's pieces the collector takes
        self.needed = 0  # the width that would have been enough

    def write(self, call: int, pieces: dict[int, Any]) -> bool:
        """Fill in this rank's row, with the digest of its call. Say whether the pieces fit."""
        self._calls[self._rank] = call
        return self._fill(pieces) or (self._lay_out(pieces) and self._fill(pieces))

    def is_unanimous(self, call: int) -> bool:
        return self._calls.tobytes() == call.to_bytes(8, "little") * len(self.rows)

    def collector(self, new: Callable[[], Collector]) -> Collector | None:
        """Return one that holds views of all the pieces, or None if those are not enough."""
        if (labels := self._labels.tobytes()) != self._known:
            self._collector = self._collect(new())
            self._known = labels
        return self._collector

    def _fill(self, pieces: dict[int, Any]) -> bool:
        rooms = self._rooms
        if rooms is None or rooms.keys() != pieces.keys():
            return False
        return all(map(channels.write, map(pieces.get, rooms), rooms.values()))

    def _lay_out(self, pieces: dict[int, Any]) -> bool:
        if (forms := _forms(pieces)) is None:
            return False
        label, start = pickle.dumps(forms), _label_start(forms)
        stop, row = start + len(label), self.rows[self._rank]
        if stop > len(row):
            return False
        row.data[start:stop] = label
        self._heads[self._rank] = self._calls[self._rank], xxh3_64_intdigest(label), start, stop
        self._rooms = self._pieces(self._rank)
        return True

    def _pieces(self, rank: int) -> dict[int, Any]:
        row, (_, _, start, stop) = self.rows[rank].data, self._heads[rank].item()
        forms = pickle.loads(row[start:stop])
        values = channels.views([*forms.values()], row[_HEAD.itemsize :])
        return dict(zip(forms, values, strict=True))

    def _collect(self, collector: Collector) -> Collector | None:
        used = [
            sum(collector.add(rank, piece, value) for piece, value in self._pieces(rank).items())
            for rank in range(len(self.rows))
        ]
        self.used = bytes(min(255, count) for count in used)
        self.needed = _aligned(int(self._heads["label_stop"].max()))
        return collector if collector.enough(0) else None


def _forms(pieces: dict[int, Any]) -> dict[int, Any] | None:
    forms = {piece: channels.form_of(value) for piece, value in pieces.items()}
    return None if None in forms.values() else forms


def _label_start(forms: dict[int, Any]) -> int:
    return _HEAD.itemsize + channels.length([*forms.values()])


def _aligned(nbytes: int) -> int:
    return nbytes + -nbytes % _ALIGNMENT
