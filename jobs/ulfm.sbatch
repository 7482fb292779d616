#!/bin/bash
#SBATCH --job-name=codedla
#SBATCH --ntasks=9
#SBATCH --no-kill
#SBATCH --time=00:10:00
#
# sbatch jobs/ulfm.sbatch [PROGRAM.py ARGUMENTS...]
# For Open MPI 5: a worker that is killed counts as a straggler, and the job goes on.
# ULFM rules out Open MPI's UCX and PSM2 layers, and the loss of a whole node may still end the job.
# Load your MPI module and activate the virtual environment before you submit, or here.
set -eu
[ $# -gt 0 ] || set -- jobs/least_squares.py

# Without async_mpi_finalize, a job that lost a rank sometimes hangs at exit.
mpiexec --with-ft ulfm --mca async_mpi_finalize 1 -n "$SLURM_NTASKS" python "$@"
