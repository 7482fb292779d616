"""What the environment says about how this process was started. Starts no MPI."""

import os
import sys
from typing import NamedTuple

# The name, and the variables with the rank and the size. An mpiexec inside a Slurm job starts
# its own helpers with srun, so its variables come first.
_LAUNCHERS = (
    ("Open MPI's mpiexec", "OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"),
    ("MPICH's mpiexec", "PMI_RANK", "MPI_LOCALNRANKS"),
    ("MVAPICH's mpirun_rsh", "MV2_COMM_WORLD_RANK", "MV2_COMM_WORLD_SIZE"),
    ("srun", "SLURM_PROCID", "SLURM_STEP_NUM_TASKS"),
    ("a PMI launcher", "PMI_RANK", "PMI_SIZE"),
    ("a PMIx launcher", "PMIX_RANK", "PMIX_RANK"),
    ("aprun", "ALPS_APP_PE", "ALPS_APP_PE"),
    ("PALS", "PALS_RANKID", "PALS_RANKID"),
)
LOCAL_WORKER = "CODEDLA_LOCAL_WORKER"  # a LocalPool numbers its workers in this variable
_HOST_RANKS = (
    LOCAL_WORKER,
    "OMPI_COMM_WORLD_LOCAL_RANK",
    "MPI_LOCALRANKID",
    "MV2_COMM_WORLD_LOCAL_RANK",
    "PALS_LOCAL_RANKID",
    "SLURM_LOCALID",
)
SPEAKERS = 3  # so many ranks, from 0, warn of a late start; all would flood the log
_SPECIAL_STEPS = 0xFFFFFFF0  # Slurm numbers a batch script and salloc's shell from here up


class Launch(NamedTuple):
    launcher: str
    rank: int
    ranks: int  # at least this many


def detect() -> Launch | None:
    """Return the launcher that started this process as a rank, if any."""
    for name, rank_variable, size_variable in _LAUNCHERS:
        rank = _number(rank_variable)
        ranks = _number(size_variable)
        if rank is None or ranks is None:
            continue
        if name == "srun" and rank == 0 and _typed_in_a_shell(ranks):
            return None
        return Launch(name, rank, max(ranks, rank + 1, _number("PMI_SIZE") or 0))
    return None


def _typed_in_a_shell(ranks: int) -> bool:
    """Say whether the step's variables are those of a shell, such as ``srun -n 9 --pty bash``."""
    if (_number("SLURM_STEP_ID") or 0) >= _SPECIAL_STEPS:
        return True
    if _number("SLURM_PTY_PORT") is None:
        return False
    task = _number("SLURM_TASK_PID")
    if ranks == 1 or task is None:
        return True
    # The task with the terminal leads a session. Only an interactive shell gives each command a
    # process group of its own. A further srun inherits the port, but has no such task.
    try:
        return os.getsid(task) == task and os.getpgrp() != task
    except OSError:
        return True


def under_mpi() -> bool:
    """Say whether this process is a rank of an MPI job."""
    mpi = sys.modules.get("mpi4py.MPI")
    if mpi is not None and mpi.Is_initialized() and not mpi.Is_finalized():
        return mpi.COMM_WORLD.size > 1 or detect() is not None
    return detect() is not None


def is_root() -> bool:
    launch = detect()
    return launch is None or launch.rank == 0


def local_ranks() -> int:
    return _number("OMPI_COMM_WORLD_LOCAL_SIZE") or _number("MPI_LOCALNRANKS") or 1


def host_rank() -> int:
    """Return this process's number among the job's on its host, or 0 if nobody says."""
    return next((rank for rank in map(_number, _HOST_RANKS) if rank is not None), 0)


def fault_tolerant() -> bool:
    """Say whether Open MPI was started with ULFM, so that the job outlives a dead rank."""
    return os.environ.get("OMPI_MCA_mpi_ft_enable", "").lower() in ("1", "true")  # noqa: SIM112


def mismatch(launch: Launch, library: str) -> str:
    """Explain why several processes each got an MPI world of their own."""
    if launch.launcher == "srun":
        plugin = "pmix" if library == "Open MPI" else "pmi2"
        remedy = f"Use `srun --mpi={plugin}`; `srun --mpi=list` shows what this cluster has."
        if library == "Intel MPI":
            remedy += " Also set I_MPI_PMI_LIBRARY to the path of Slurm's libpmi2.so."
    else:
        remedy = f"Use the mpiexec that came with {library}; `which mpiexec` shows the one in use."
    return (
        f"{launch.launcher} started several ranks, but {library}, which mpi4py loaded, gave each "
        f"a job of its own. The launcher does not match the MPI library. {remedy}"
    )


def _number(variable: str) -> int | None:
    value = os.environ.get(variable, "")
    return int(value) if value.isdecimal() else None
