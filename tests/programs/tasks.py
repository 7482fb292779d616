"""Tasks beside rounds, and MapReduce on 8 workers, with large messages and frozen workers."""

import contextlib
import os
import signal
import tempfile
from pathlib import Path
from unittest import mock

import numpy as np
from grouping import STAGES, facts, struck
from support import assert_product, frozen, normal, worker_pids

import codedla
from codedla.drivers.mapreduce import stages


def tasks(pool):
    A, x, large = normal((64, 16)), normal(16), normal(2**15)
    coded = codedla.CodedMatrix(pool, A, adapt=False)
    with codedla.Executor(pool) as executor:
        scaled = [executor.submit(np.multiply, large, n) for n in range(40)]
        while not all(future.done() for future in scaled):
            assert_product(coded @ x, A, x)
        assert all((future.result() == n * large).all() for n, future in enumerate(scaled))
        with tempfile.TemporaryDirectory() as folder:
            mark = Path(folder) / "frozen"

            def freeze_once(n):
                with contextlib.suppress(FileExistsError):
                    if n == 1000:
                        mark.symlink_to(str(os.getpid()))
                        os.kill(os.getpid(), signal.SIGSTOP)
                return n

            assert list(executor.map(freeze_once, range(2000))) == list(range(2000))
            with frozen([int(os.readlink(mark))]):
                assert_product(coded @ x, A, x)


def split(part):
    values = np.sort(normal(2000 + 90 * (part % 8), seed=part))
    return enumerate(np.split(values, np.searchsorted(values, np.linspace(-2, 2, 63))))


def merge(key, runs):
    return np.sort(np.concatenate(runs))


def grouping(pool, pids):
    for copies in (2, 3):
        with mock.patch.object(stages, "_HOLD_SECONDS", 60):
            codedla.map_reduce(pool, split, merge, range(56), copies=copies, code="xor")
        sent = facts(pool)["packet_bytes"] + facts(pool)["plain_bytes"]
        load = sent / facts(pool)["intermediate_bytes"]
        assert abs(load / ((1 - copies / 8) / copies) - 1) < 0.15, (copies, load)
    wide = [normal(2**15, seed=seed) for seed in range(8)]
    for stage, code in zip(STAGES, ["xor", "xor", "uncoded", "uncoded"], strict=True):
        with struck([(stage, pids[2]), (stage, pids[5])]):
            runs = codedla.map_reduce(
                pool,
                lambda part: ((k, part[part // 1 == k]) for k in range(-8, 8)),
                merge,
                wide,
                copies=3,
                code=code,
            )
        joined = np.concatenate([runs[key] for key in sorted(runs)])
        np.testing.assert_array_equal(joined, np.sort(wide, axis=None))
        worker_pids(pool)


def main(pool):
    pids = worker_pids(pool)
    tasks(pool)
    grouping(pool, pids)
    print("done")


codedla.run(main, grace=30)
