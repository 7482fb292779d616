"""team_chaos.py ROUNDS SEED KILLS: a team's rounds of mixed sizes, under chaos.py's tormentor.

Every rank checks every answer, and prints a digest of them all. History is short, so ranks often
skip steps. The environment's STRAGGLERS says how many may be stopped at once.
"""

import os
import random
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import scipy.sparse
from support import assert_product, normal, resident
from teamwork import PIDS, RANK, SIZE, WORLD, digest, mine, say

import codedla

ROUNDS, SEED = int(sys.argv[1]), int(sys.argv[2])
STRAGGLERS = int(os.environ.get("STRAGGLERS", "2"))


def product(A):
    coded = codedla.CodedMatrix.from_local(team, mine(A), stragglers=STRAGGLERS)
    x = normal(A.shape[1], A.dtype)

    def one(factor):
        assert_product(y := coded @ (factor * x), A, factor * x)
        return y

    return one


def total(length):
    ramp = np.arange(length, dtype=float)
    parts = range(3 * RANK, 3 * RANK + 3)
    f = codedla.CodedSum.from_local(team, lambda x, p: x * p * ramp, parts, stragglers=STRAGGLERS)

    def one(factor):
        found = f(factor)
        assert np.array_equal(found, factor * sum(range(3 * SIZE)) * ramp)
        return found

    return one


with codedla.Team(history=2**21) as team:
    sparse = scipy.sparse.random_array((200, 200), density=0.02, random_state=0).tocsr()
    cases = {  # and how often each comes
        product(normal((64, 16))): 30,
        product(normal((2000, 30), "f")): 10,
        product(sparse): 10,
        product(normal((2**15, 2))): 2,
        total(100): 30,
        total(2**14): 15,
        total(2**18): 2,
    }
    file = tempfile.NamedTemporaryFile() if RANK == 0 else None  # noqa: SIM115
    if RANK == 0:
        np.zeros(1, np.int64).tofile(file.name)
    path = WORLD.bcast(file and file.name)
    progress = np.memmap(path, np.int64, "r+")
    WORLD.Barrier()
    if RANK == 0:
        chaos = Path(__file__).with_name("chaos.py")
        command = [sys.executable, chaos, "torment", path, *sys.argv[1:], *map(str, PIDS)]
        tormentor = subprocess.Popen(command, start_new_session=True)

    chain, memory, taken = np.zeros(1, np.uint64), [], 0
    for step in team.steps(ROUNDS, state=[chain]):
        (case,) = random.Random(SEED * ROUNDS + step).choices(list(cases), list(cases.values()))
        chain[0] = digest(case(2.0 ** (step % 17 - 8)), int(chain[0]))
        progress[0] = max(progress[0], step + 1)
        taken += 1
        if taken % (ROUNDS // 40) == 0:
            memory.append(resident([None])[0])
    progress[0] = ROUNDS

if RANK == 0:
    tormentor.wait()
half = len(memory) // 2
growth = min(memory[-half // 2 :]) - max(memory[:half])
assert growth < 20, memory
say(f"rank {RANK}: chain {chain[0]}, skipped {ROUNDS - taken}, growth {growth:.1f} MiB")
