"""Shuffles with messages of megabytes between workers, one that fails, and then another run."""

import numpy as np
import pytest
from support import normal, silent

import codedla


def main(pool, fail):
    data = normal((400, 2**14))
    shuffle = codedla.CodedShuffle(pool, (np.arange(400), data), cache=0.5)
    for _ in range(3):
        shuffle.reshuffle()
        for numbers, rows in shuffle.map(lambda batch: batch):
            assert (rows == data[numbers]).all()
    if fail:
        pool._root.settings = pool._root.settings._replace(timeout=2)
        with silent(pool, [3]), pytest.raises(codedla.RoundTimeout, match=r"for worker 3 \S+ 4"):
            shuffle.reshuffle()
    else:
        print("done")


for fail in (True, False):
    codedla.run(lambda pool, fail=fail: main(pool, fail))
