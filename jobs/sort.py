"""Sort random records by their keys, as TeraSort does: each range of keys goes to one reducer.

mpiexec -n 9 python jobs/sort.py [RECORDS]
"""

import sys
from collections.abc import Iterator

import numpy as np

import codedla

RECORDS = int(sys.argv[1]) if sys.argv[1:] else 10**7
PARTS, RANGES = 56, 128
RECORD = np.dtype([("key", "f8"), ("origin", "i8")])


def load(part: int) -> np.ndarray:
    """Stand in for reading a file."""
    origins = np.arange(part, RECORDS, PARTS)
    records = np.empty(len(origins), RECORD)
    records["key"] = np.random.default_rng(part).lognormal(size=len(origins))
    records["origin"] = origins
    return records


def by_key(records: np.ndarray) -> np.ndarray:
    return records[np.argsort(records["key"])]


def main(pool: codedla.Pool) -> None:
    bounds = np.quantile(load(0)["key"], np.arange(1, RANGES) / RANGES)  # from a sample

    def split(part: int) -> Iterator[tuple[int, np.ndarray]]:
        records = by_key(load(part))
        return enumerate(np.split(records, np.searchsorted(records["key"], bounds)))

    runs = codedla.map_reduce(pool, split, lambda _, run: by_key(np.concatenate(run)), range(PARTS))
    records = np.concatenate([runs[number] for number in sorted(runs)])
    in_order = (np.diff(records["key"]) >= 0).all()
    print(f"{len(records):,} records, {'in' if in_order else 'out of'} order")
    print(pool.report())


codedla.run(main, timeout=600)
