"""chaos.py ROUNDS SEED KILLS: rounds of mixed sizes while workers are stopped and killed.

Another process stops them at random moments, and lets them go on only after the root has
finished two more rounds. So a root that waits for one of them hangs.

Over shared memory, a stop within a few of MPI's own instructions blocks the root's queue: see
docs/internals/mpi.md. Such a worker is woken after a while, and its place is printed as a stall.
"""

import os
import random
import signal
import subprocess
import sys
import tempfile
import time

import numpy as np
from stopping import place_in_mpi, stop

STRAGGLERS = int(os.environ.get("STRAGGLERS", "2"))
STALL_SECONDS = 10


def torment(path, rounds, seed, kills, *pids):
    progress, dice, pids = np.memmap(path, np.int64, "r"), random.Random(seed), list(pids)
    marks = [rounds * (kill + 2) // (kills + 2) for kill in range(kills)]
    stops = dead = 0
    while progress[0] < rounds:
        time.sleep(dice.uniform(0, 0.02))
        if marks and progress[0] >= marks[0]:
            os.kill(pids.pop(dice.randrange(len(pids))), signal.SIGKILL)
            marks, dead = marks[1:], dead + 1
        victims = dice.sample(pids, dice.randint(0, STRAGGLERS - dead))
        for pid in victims:
            stop([pid])
            time.sleep(dice.uniform(0, 0.002))
        goal = min(rounds, progress[0] + dice.choice([2, 2, 2, 5, 20]))
        if stall := wait_for(progress, goal, victims):
            print("stall at", *stall, file=sys.stderr)
        for pid in victims:
            os.kill(pid, signal.SIGCONT)
        stops += len(victims)
    print(stops, dead)


def wait_for(progress, goal, victims):
    """Return the victims' places in MPI, if they seem to keep the root from its goal."""
    while (done := progress[0]) < goal:
        end = time.monotonic() + STALL_SECONDS
        while progress[0] == done:
            time.sleep(0.001)
            if time.monotonic() > end and (places := [*filter(None, map(place_in_mpi, victims))]):
                return places
    return []


def main(pool):
    import scipy.sparse
    from support import counting_plans, dense, normal, resident, worker_pids

    rounds, seed, kills = map(int, sys.argv[1:])
    pids, dice = worker_pids(pool), random.Random(seed)
    # (how often, matrix, vectors): requests and replies from bytes to 8 MB.
    draws = np.random.default_rng(0)
    sparse = scipy.sparse.random_array((3000, 3000), density=0.002, random_state=draws)
    cases = [
        (60, normal((64, 16)), 1),
        (15, normal((2000, 3000)).astype("f4"), 1),
        (15, sparse, 2),
        (4, normal((24, 2**17)), 1),
        (4, normal((2**17, 2)), 2),
        (1, normal((16, 2**17)), 8),
        (1, normal((2**17, 2)), 8),
    ]
    work = []
    for _, A, vectors in cases:
        x, A64 = normal((A.shape[1], vectors), A.dtype), dense(A).astype(float, copy=False)
        bound = np.outer(np.linalg.norm(A64, axis=1), np.linalg.norm(x, axis=0))
        bound *= 1e-4 if A.dtype == "f4" else 1e-10
        # A repair would give the survivors more to hold, which would look like a leak.
        coded = codedla.CodedMatrix(pool, A, stragglers=STRAGGLERS, adapt=False)
        work.append((coded, x, A64 @ x, bound))
    with tempfile.NamedTemporaryFile() as file, counting_plans() as plans:
        progress = np.memmap(file.name, np.int64, "w+", shape=1)
        command = [sys.executable, __file__, "torment", file.name, *sys.argv[1:], *map(str, pids)]
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as tormentor:
            memory, start = [], time.monotonic()
            try:
                for number in range(rounds):
                    coded, x, expected, bound = dice.choices(work, [case[0] for case in cases])[0]
                    factor = 2.0 ** (number % 17 - 8)  # so that a stale reply would be wrong
                    assert (np.abs(coded @ (factor * x) / factor - expected) <= bound).all(), number
                    progress[0] = number + 1
                    if number % (rounds // 20) == 0:
                        dead = [w["dead"] for w in pool.report().to_dict()["workers"]]
                        memory.append([peek(resident, pid) for pid in [*pids, None]])
            finally:
                progress[0] = rounds
            stops, killed = map(int, tormentor.communicate()[0].split())
    alive = np.array(memory)[:, [not gone for gone in dead] + [True]]
    growth = np.nanmax(np.max(alive[-5:], axis=0) - np.max(alive[:10], axis=0))
    assert plans["launched"] > rounds / 20, plans
    assert plans["handed over"], plans
    assert stops > rounds / 50
    assert killed == kills == sum(w["dead"] for w in pool.report().to_dict()["workers"])
    assert growth < 40, growth
    seconds = time.monotonic() - start
    print(
        f"{rounds} rounds, {stops} stops, {killed} kills, {seconds:.0f} s, growth {growth:.1f} MiB"
    )


def peek(resident, pid):
    import psutil

    try:
        return resident([pid])[0]
    except psutil.NoSuchProcess:
        return np.nan


if sys.argv[1] == "torment":
    torment(sys.argv[2], *map(int, sys.argv[3:]))
else:
    import codedla

    codedla.run(main)
