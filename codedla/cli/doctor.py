"""``codedla doctor``."""

import platform
from collections import Counter
from typing import TYPE_CHECKING, Any

import click

import codedla
from codedla.cli import options
from codedla.cli.job import Job
from codedla.pools.mpi import launcher

if TYPE_CHECKING:
    from codedla.pools.pool import Pool


@click.command()
@options.pool
def doctor(timeout: float | None, **given: Any) -> None:
    """Describe this installation and job, and run a short self-test.

    Start it as you start your jobs.
    """
    from codedla.pools import hosts

    job = Job.take(given | {"timeout": 60.0 if timeout is None else timeout})
    user_threads = hosts.threads_set_by_user()

    def work(pool: "Pool") -> None:
        for name, value in _facts(pool, user_threads).items():
            job.say(f"{name + ':':26}{value}")
        job.say(f"{'self-test:':26}{_self_test(pool)}")

    job.run(work)


def _facts(pool: "Pool", user_threads: bool) -> dict[str, str]:
    import numpy
    import scipy

    from codedla.kernels import _core
    from codedla.pools import hosts, runtime, start
    from codedla.pools.pool import members

    launch = launcher.detect()
    workers = members(pool)
    ranks = Counter([hosts.here().host, *(place.host for place in workers.places.values())])
    threads = " or ".join(map(str, sorted(set(workers.threads))))
    versions = (
        f"{codedla.__version__}, on Python {platform.python_version()}, "
        f"NumPy {numpy.__version__}, SciPy {scipy.__version__}"
    )
    if runtime.of(pool).route is None:
        return {"codedla": versions, "workers": f"{pool.workers} serverless functions"}
    return {
        "codedla": versions,
        "launcher": launch.launcher if launch else "none, so the workers are local processes",
        **start.describe_mpi(),
        "workers": f"{pool.workers}{', more than their cores' if workers.crowded else ''}",
        "ranks per host": ", ".join(f"{host}: {count}" for host, count in ranks.items()),
        "BLAS threads": f"{hosts.blas_threads()} on the root, as the environment sets"
        if user_threads
        else f"{threads} for each rank, its share of the cores",
        "kernel instruction set": f"{_core.selected()} (available: {', '.join(_core.supported())})",
        "fault tolerance": _fault_tolerance(),
    }


def _fault_tolerance() -> str:
    if launcher.fault_tolerant():
        return (
            "a dead worker counts as a straggler, but ULFM rules out Open MPI's UCX and PSM2 layers"
        )
    if launcher.under_mpi():
        return "none: a dead rank ends the job (Open MPI 5 has --with-ft ulfm)"
    return "a dead worker counts as a straggler"


def _self_test(pool: "Pool") -> str:
    import numpy as np

    from codedla.pools import runtime
    from codedla.pools.pool import emulate

    random = np.random.default_rng(0)
    A = random.standard_normal((64, 2048))
    x = random.standard_normal((2048, 80))
    checks = {"the Hadamard kernel": (codedla.ifwht(codedla.fwht(A)), A)}
    checks["a product on every worker"] = codedla.CodedMatrix(pool, A, code="uncoded") @ x, A @ x
    if pool.workers > 1 and runtime.of(pool).route is not None:
        emulate(pool, [np.inf] + [0] * (pool.workers - 1))
        for code in ("mds", "rs"):
            checks[f"{code} with a silent worker"] = (
                codedla.CodedMatrix(pool, A, code=code) @ x,
                A @ x,
            )
    for name, (got, expected) in checks.items():
        if not np.allclose(got, expected, rtol=0, atol=1e-8):
            raise codedla.CodedlaError(f"the self-test failed: {name} is wrong")
    return f"passed ({'; '.join(checks)})"
