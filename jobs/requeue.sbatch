#!/bin/bash
#SBATCH --job-name=codedla
#SBATCH --ntasks=9
#SBATCH --time=00:10:00
#SBATCH --signal=B:USR1@60
#SBATCH --requeue
#SBATCH --open-mode=append
#
# sbatch jobs/requeue.sbatch solve A.mtx b.npy -o x.npy      (or svd or fit, with its arguments)
# Load your MPI module and activate the virtual environment before you submit, or here.
#
# A minute before the time limit, Slurm signals this script. codedla then saves its state and
# stops, and the job goes back in the queue, until it is done or has restarted 20 times.
set -u
checkpoint=codedla-$SLURM_JOB_ID.checkpoint

mpiexec -n "$SLURM_NTASKS" codedla "$@" --checkpoint "$checkpoint" --resume &
launcher=$!
trap 'kill -USR1 "$launcher"' USR1
# A signal ends the wait early, so wait again until the launcher is gone.
while kill -0 "$launcher" 2> /dev/null; do wait "$launcher"; done
wait "$launcher"
status=$?

if [ "$status" -eq 4 ] && [ "${SLURM_RESTART_COUNT:-0}" -lt 20 ]; then
    scontrol requeue "$SLURM_JOB_ID"
elif [ "$status" -eq 0 ]; then
    rm -f "$checkpoint"
fi
exit "$status"
