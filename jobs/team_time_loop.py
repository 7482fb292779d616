"""A time loop that mixes a team with collectives of its own.

    mpiexec -n 5 python jobs/team_time_loop.py
    sbatch jobs/mpiexec.sbatch jobs/team_time_loop.py

Probes move in the field of many fixed charges, which are spread over the ranks. The force is a
coded sum, so no step waits for a late rank. After every stretch of steps the ranks count charges
with plain MPI, and only there do they wait for each other.
"""

import numpy as np
from mpi4py import MPI

import codedla

STRETCHES, STEPS, TICK = 4, 50, 0.01
comm = MPI.COMM_WORLD


def force(probes: np.ndarray, charges: np.ndarray) -> np.ndarray:
    apart = charges - probes[:, None]
    return (apart / (1 + (apart**2).sum(axis=2, keepdims=True)) ** 1.5).sum(axis=1) / 1000


charges = np.random.default_rng(comm.rank).standard_normal((8, 100, 3))  # in 8 parts
probes, speeds = np.eye(3), np.zeros((3, 3))

with codedla.Team(comm) as team:
    total_force = codedla.CodedSum.from_local(team, force, charges, stragglers=1)
    for stretch in range(STRETCHES):
        # A rank that falls very far behind skips steps, so they change nothing but the state.
        for _ in team.steps(STEPS, state=[probes, speeds]):
            speeds += TICK * total_force(probes)
            probes += TICK * speeds
        near = int((np.linalg.norm(charges - probes[0], axis=2) < 1).sum())
        near = comm.allreduce(near)
        if comm.rank == 0:
            print(f"after {(stretch + 1) * STEPS} steps, {near} charges are near the first probe")
