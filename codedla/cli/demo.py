"""``codedla demo``."""

import time
from typing import TYPE_CHECKING, Any

import click

import codedla
from codedla.cli import options
from codedla.cli.job import Job

if TYPE_CHECKING:
    from codedla.pools.pool import Pool

_SHAPE = (6000, 200)
_SHARE_SECONDS, _SLOWDOWN = 0.015, 8
_TOLERANCE = 1e-9
_SCHEMES: list[tuple[str, str, int | None]] = [
    ("uncoded", "uncoded", None),
    ("mds", "mds", None),
    ("mds, classic", "mds", 1),
    *((code, code, None) for code in ("rs", "polar", "lt", "ldpc", "repetition")),
]


@click.command()
@options.stragglers
@options.pool
def demo(stragglers: int, **given: Any) -> None:
    """Solve a least-squares problem with each code, while one worker is slow."""
    job = Job.take(given)
    job.run(lambda pool: _compare(job, pool, stragglers))


def _compare(job: Job, pool: "Pool", stragglers: int) -> None:
    import numpy as np
    from scipy.sparse.linalg import lsqr

    from codedla.pools.pool import emulate

    if not 0 <= stragglers < pool.workers:
        raise ValueError(f"stragglers={stragglers} must be less than the {pool.workers} workers")
    random = np.random.default_rng(0)
    A, b = random.standard_normal(_SHAPE), random.standard_normal(_SHAPE[0])
    expected = np.linalg.lstsq(A, b, rcond=None)[0]
    emulate(pool, [_SHARE_SECONDS] * (pool.workers - 1) + [_SHARE_SECONDS * _SLOWDOWN])
    job.say(
        f"Least squares on a {_SHAPE[0]} x {_SHAPE[1]} matrix, by SciPy's lsqr on {pool.workers} "
        f"workers.\nThe pace is emulated: a worker's share takes {_SHARE_SECONDS} s, and one "
        f"worker is {_SLOWDOWN} times slower.\nTimes are measured, and errors are against NumPy.\n"
    )
    job.say(f"{'code':14}{'rate':>5}{'rounds':>8}{'seconds':>9}{'speed-up':>10}{'error':>9}")
    times = []
    for label, code, pieces in _SCHEMES:
        with codedla.CodedMatrix(
            pool, A, stragglers=stragglers, code=code, pieces=pieces, adjoint=True
        ) as coded:
            before, start = pool.report().to_dict()["rounds"], time.perf_counter()
            x = lsqr(coded, b, atol=1e-12, btol=1e-12)[0]
            times.append(time.perf_counter() - start)
        done = pool.report().to_dict()
        error = np.linalg.norm(x - expected) / np.linalg.norm(expected)
        job.say(
            f"{label:14}{done['codes'][-1]['rate']:5.2f}{done['rounds'] - before:8}"
            f"{times[-1]:9.2f}{times[0] / times[-1]:9.1f}x{error:9.0e}"
        )
        if not error <= _TOLERANCE:
            raise codedla.CodedlaError(f"the answer with {label} is off by {error:.1e}")
    job.say(
        f"\nEvery answer agrees with NumPy to {_TOLERANCE:g}. "
        f"{done['overruns']} of {done['pieces']} pieces overran their pace."
    )
