#!/bin/bash
#SBATCH --job-name=codedla
#SBATCH --ntasks=9
#SBATCH --time=00:10:00
#
# sbatch jobs/srun.sbatch [PROGRAM.py ARGUMENTS...]
# Load your MPI module and activate the virtual environment before you submit, or here.
set -eu
[ $# -gt 0 ] || set -- jobs/least_squares.py

# The plugin must suit the MPI library: pmi2 for MPICH, pmix for Open MPI. SLURM_MPI_TYPE chooses
# it, or else the site's default does. With neither, the ranks would not find each other.
site=$(scontrol show config | awk '$1 == "MpiDefault" { print $3 }')
case $site in "" | none | "(null)") export SLURM_MPI_TYPE=${SLURM_MPI_TYPE:-pmi2} ;; esac

# From Slurm 22.05 to early 23.11, srun does not inherit --cpus-per-task.
srun ${SLURM_CPUS_PER_TASK:+--cpus-per-task="$SLURM_CPUS_PER_TASK"} --kill-on-bad-exit python "$@"
