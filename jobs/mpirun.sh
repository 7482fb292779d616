#!/bin/bash
# [RANKS=9] jobs/mpirun.sh [PROGRAM.py ARGUMENTS...]
# With no scheduler to end a stuck job, `timeout` does.
set -eu
[ $# -gt 0 ] || set -- jobs/least_squares.py

timeout --kill-after=10 "${LIMIT_SECONDS:-600}" mpirun -n "${RANKS:-9}" python "$@"
