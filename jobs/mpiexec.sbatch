#!/bin/bash
#SBATCH --job-name=codedla
#SBATCH --ntasks=9
#SBATCH --time=00:10:00
#
# sbatch jobs/mpiexec.sbatch [PROGRAM.py ARGUMENTS...]
# Load your MPI module and activate the virtual environment before you submit, or here.
set -eu
[ $# -gt 0 ] || set -- jobs/least_squares.py

# Unlike srun, mpiexec exits 0 when a good job had to leave a frozen worker behind.
mpiexec -n "$SLURM_NTASKS" python "$@"
