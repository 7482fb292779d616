"""Tables of run times, for ``--emulate``."""

import csv
from collections import defaultdict
from pathlib import Path

import numpy as np

from codedla._checks import Array
from codedla.io.inputs import read_matrix

_COLUMNS = ("round", "worker", "seconds")


def read_times(path: Path) -> Array:
    """Return seconds as (rounds, workers), from a .npy array or a CSV file with `_COLUMNS`.

    Every round must have one time for each worker.
    """
    if path.suffix.lower() == ".npy":
        return np.array(read_matrix(path))
    rounds: dict[int, dict[int, float]] = defaultdict(dict)
    with path.open(newline="", encoding="utf-8-sig", errors="replace") as file:
        delimiter = max(",;\t", key=file.readline().count)
        file.seek(0)
        table = csv.reader(file, delimiter=delimiter)
        names = [name.strip().lower() for name in next(table, [])]
        if not set(_COLUMNS) <= set(names):
            raise ValueError(f"{path} must start with the column names {', '.join(_COLUMNS)}")
        for row in filter(lambda row: "".join(row).strip(), table):
            try:
                cells = dict(zip(names, row, strict=True))
                times, worker = rounds[int(cells["round"])], int(cells["worker"])
                if worker in times:
                    raise ValueError(f"worker {worker} appears twice in this round")
                times[worker] = float(cells["seconds"])
            except ValueError as error:
                cause = error if len(row) == len(names) else f"it needs {len(names)} fields"
                raise ValueError(f"{path}, line {table.line_num}: {cause}") from None
    workers = sorted({worker for times in rounds.values() for worker in times})
    if not workers:
        raise ValueError(f"{path} has no times")
    for number, times in rounds.items():
        if len(times) < len(workers):
            raise ValueError(f"{path}: round {number} lacks worker {min({*workers} - {*times})}")
    return np.array([[rounds[number][w] for w in workers] for number in sorted(rounds)])
