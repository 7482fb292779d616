"""team_turns.py STRAGGLERS MATRIX [kill]: CG and gradient descents, as ranks stop in turn."""

import os
import signal
import sys

import numpy as np
import scipy.io
import scipy.sparse
from scipy.sparse.linalg import cg
from teamwork import PIDS, RANK, SIZE, assert_same_bits, digest, freeze, meet, mine, say, thaw

import codedla

STRAGGLERS, TURN = int(sys.argv[1]), 12
KILL = "kill" in sys.argv


class Turns:
    """Call it between rounds. The others are then already at the next, or still at the last."""

    def __init__(self, kill):
        self.calls, self._kill = 0, kill

    def __call__(self, *_):
        turn, moment = divmod(self.calls, TURN)
        self.calls += 1
        if KILL:
            if self._kill and (turn, moment, RANK) == (1, 0, 1):
                os.kill(PIDS[0], signal.SIGKILL)
        elif turn < SIZE:
            victims = [(turn + step) % SIZE for step in range(STRAGGLERS)]
            if moment == 0:
                meet(victims)
            elif moment == 1:
                freeze(victims)
            elif moment == TURN - 1:
                thaw(victims)


def gradient(w, part):
    X, y = part
    return X.T @ (X @ w - y)


A = scipy.sparse.csr_array(scipy.io.mmread(sys.argv[2]))
b = A @ np.ones(A.shape[0])
random = np.random.default_rng(0)
problems = []
for columns in (20, 12_000):  # the chair adds up the first, and all ranks the second
    X = random.standard_normal((4 * SIZE, columns)) / columns**0.5
    problems.append((X, random.standard_normal(len(X))))

with codedla.Team() as team:
    coded = codedla.CodedMatrix.from_local(team, mine(A), stragglers=STRAGGLERS)
    sums = []
    for X, y in problems:
        parts = zip(np.split(mine(X), 4), np.split(mine(y), 4), strict=True)
        sums.append(codedla.CodedSum.from_local(team, gradient, parts, stragglers=STRAGGLERS))

    x, info = cg(coded, b, rtol=1e-10, callback=(turns := Turns(kill=True)))
    assert info == 0
    assert turns.calls > TURN * SIZE
    assert np.linalg.norm(A @ x - b) < 1e-9 * np.linalg.norm(b)
    results = [x]
    for f, (X, y) in zip(sums, problems, strict=True):
        w, serial, turns = np.zeros(X.shape[1]), np.zeros(X.shape[1]), Turns(kill=False)
        for _ in range(TURN * SIZE):
            w -= 0.1 * f(w)
            serial -= 0.1 * gradient(serial, (X, y))
            turns()
        assert np.allclose(w, serial, rtol=1e-10, atol=1e-12)
        results.append(w)
    workers = team.report().to_dict()["workers"]

if KILL:
    assert [worker["dead"] for worker in workers] == [True] + [False] * (SIZE - 1)
else:
    assert all(worker["late_rounds"] >= 15 for worker in workers), workers
    assert_same_bits(*results)
say(digest(results))
