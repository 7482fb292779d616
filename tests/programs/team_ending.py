"""team_ending.py HOW: the ways in which a job with a team can end."""

import sys
import time

import mpi4py

HOW = sys.argv[1]
if HOW == "serialized":
    mpi4py.rc.thread_level = "serialized"

from teamwork import MPI, RANK, SIZE, WORLD, freeze, meet, say  # noqa: E402

import codedla  # noqa: E402

team = codedla.Team(grace=0.5)
f = codedla.CodedSum(team, lambda x, part: part, range(SIZE))
meet([0])
if HOW in ("frozen", "status", "unclosed"):
    freeze([0])
if HOW == "late" and RANK == 0:  # the others reach their exits first
    time.sleep(2)
if HOW == "raises" and RANK == 1:
    raise KeyError("mine")
if HOW == "raises":
    WORLD.Barrier()
for _ in range(20):
    assert f(0) == sum(range(SIZE))
if HOW == "finalize":
    MPI.Finalize()
elif HOW not in ("unclosed", "late"):
    team.close()
if HOW in ("frozen", "status") and RANK == 2:
    time.sleep(1.5)  # no rank that is still at work is cut off
say("finished")
if HOW == "status" and RANK == 2:
    sys.exit(7)
