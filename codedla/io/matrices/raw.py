"""A matrix that lies plainly in a file, as any process that sees the file can read it."""

import os
import zlib
from typing import Any, NamedTuple

import numpy as np

from codedla._checks import Array

_SAMPLES, _SAMPLE_BYTES = 16, 256


class RawFile(NamedTuple):
    path: str
    offset: int
    shape: tuple[int, int]
    dtype: np.dtype[Any]
    by_column: bool
    stamp: tuple[int, int, int]  # its size, when it was written, and a checksum of some samples

    @classmethod
    def of(cls, mapped: "np.memmap[Any, Any]") -> "RawFile | None":
        """Describe a whole 2-D mapping, unless its name no longer leads to it."""
        if mapped.filename is None or not mapped.size:
            return None
        path = os.path.realpath(mapped.filename)
        content = mapped.ravel("K").view(np.uint8)
        try:
            status = os.stat(path)
        except OSError:
            return None
        samples = b"".join(content[s : s + _SAMPLE_BYTES].tobytes() for s in _starts(len(content)))
        stamp = status.st_size, status.st_mtime_ns, zlib.crc32(samples)
        found = cls(path, mapped.offset, mapped.shape, mapped.dtype, mapped.flags.fnc, stamp)
        return found if found.is_here() else None

    def is_here(self) -> bool:
        """Say whether this process sees the same file, unchanged."""
        size = self.shape[0] * self.shape[1] * self.dtype.itemsize
        try:
            with open(self.path, "rb", buffering=0) as file:
                status = os.fstat(file.fileno())
                samples = b"".join(
                    os.pread(file.fileno(), min(_SAMPLE_BYTES, size - s), self.offset + s)
                    for s in _starts(size)
                )
        except OSError:
            return False
        return self.stamp == (status.st_size, status.st_mtime_ns, zlib.crc32(samples))

    def transposed(self) -> "RawFile":
        return self._replace(shape=self.shape[::-1], by_column=not self.by_column)

    def read(self, rows: range, columns: range) -> Array:
        if self.by_column:
            return self.transposed().read(columns, rows).T
        tile = np.empty((len(rows), len(columns)), self.dtype)
        length = self.shape[1]
        runs = tile.reshape(1, -1) if len(columns) == length else tile
        with open(self.path, "rb", buffering=0) as file:
            for row, run in zip(rows, runs, strict=False):
                file.seek(self.offset + (row * length + columns.start) * tile.itemsize)
                left = run.view(np.uint8).data
                while left:
                    if not (count := file.readinto(left)):
                        raise OSError(f"{self.path} was cut short while it was read")
                    left = left[count:]
        return tile


def _starts(size: int) -> range:
    return range(0, size, 1 + size // _SAMPLES)
