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
_SPECIAL_STEPS = 0xFFFFFFF0  # Slurm numbers a batch script and salloc's shell from here up


class Launch(NamedTuple):
    launcher: str
    rank: int
    ranks: int  # at least this many


def detect() -> Launch | None:
    """Return the launcher that started this process as a rank, if any."""
    for name, rank_variable, size_variable in _LAUNCHERS:
        rank, ranks = _number(rank_variable), _number(size_variable)
        if rank is None or ranks is None:
            continue
        step = _number("SLURM_STEP_ID") or 0
        if name == "srun" and ranks == 1 and (step >= _SPECIAL_STEPS or _number("SLURM_PTY_PORT")):
            return None  # a command typed in an interactive shell
        return Launch(name, rank, max(ranks, rank + 1, _number("PMI_SIZE") or 0))
    return None


def under_mpi() -> bool:
    """Say whether this process is a rank of an MPI job."""
    mpi = sys.modules.get("mpi4py.MPI")
    running = mpi is not None and mpi.Is_initialized() and not mpi.Is_finalized()
    return detect() is not None or (running and mpi is not None and mpi.COMM_WORLD.size > 1)


def is_root() -> bool:
    launch = detect()
    return launch is None or launch.rank == 0


def local_ranks() -> int:
    return _number("OMPI_COMM_WORLD_LOCAL_SIZE") or _number("MPI_LOCALNRANKS") or 1


def fault_tolerant() -> bool:
    """Say whether Open MPI was started with ULFM, so that the job outlives a dead rank."""
    return os.environ.get("OMPI_MCA_mpi_ft_enable", "").lower() in ("1", "true")  # noqa: SIM112


def mismatch(launch: Launch, library: str) -> str:
    """Explain why several processes each got an MPI world of their own."""
    if launch.launcher == "srun":
        plugin = "pmix" if library == "Open MPI" else "pmi2"
        remedy = f"Use `srun --mpi={plugin}`; `srun --mpi=list` shows what this cluster has."
    else:
        remedy = f"Use the mpiexec that came with {library}; `which mpiexec` shows the one in use."
    return (
        f"{launch.launcher} started several ranks, but {library}, which mpi4py loaded, gave each "
        f"a job of its own. The launcher does not match the MPI library. {remedy}"
    )


def _number(variable: str) -> int | None:
    value = os.environ.get(variable, "")
    return int(value) if value.isdecimal() else None
