#!/bin/bash
#SBATCH --job-name=codedla
#SBATCH --ntasks=9
#SBATCH --time=00:10:00
#
# sbatch jobs/srun.sbatch [PROGRAM.py ARGUMENTS...]
# Load your MPI module and activate the virtual environment before you submit, or here.
set -eu
[ $# -gt 0 ] || set -- jobs/least_squares.py

# The plugin must suit the MPI library: pmi2 for MPICH, pmix for Open MPI.
srun --mpi="${SLURM_MPI_TYPE:-pmi2}" --kill-on-bad-exit python "$@"
