"""The simulator's mean round beside a real MPI run that is paced by the same trace.

A negative difference means that the simulator is optimistic.
"""

import time
from functools import partial
from typing import Any

import numpy as np
from harness import DATA, header, overruns, paced, require_data, row, under_mpiexec

import codedla
from codedla.stragglers import simulate

WORKERS, SHARE, STRAGGLERS, WARM_UP = 10, 0.1, 2, 4
TARGET = 10  # per cent
TRACES = {  # with a stride
    "alibaba_pai": ("job_4_norm.csv", 100),
    "lambda_sgc": ("cnn_load1_000.csv", 1),
}
SCHEMES: dict[str, dict[str, Any]] = {
    "uncoded": {"code": "uncoded"},
    "classic MDS": {"code": "mds", "pieces": 1},
    "streamed MDS": {"code": "mds", "pieces": 12},
    "streamed repetition": {"code": "repetition", "pieces": 12},
    "polar": {"code": "polar", "pieces": 12},
    "sum: repetition": {"code": "repetition", "job": "sum"},
    "sum: cyclic": {"code": "cyclic", "job": "sum"},
}


def mean_round(pool: Any, rounds: int, job: str = "matrix", **options: Any) -> float:
    parts, x = range(8 * WORKERS), np.ones(64)
    if job == "sum":
        call = codedla.CodedSum(pool, np.multiply, parts, stragglers=STRAGGLERS, **options)
    else:
        call = codedla.CodedMatrix(pool, np.ones((8400, 64)), stragglers=STRAGGLERS, **options).dot
    for _ in range(WARM_UP):
        call(x)
    start = time.perf_counter()
    answers = [call(x) for _ in range(rounds)]
    seconds = (time.perf_counter() - start) / rounds
    np.testing.assert_allclose(answers, sum(parts) if job == "sum" else 64)
    if "VOID" in overruns(pool):
        print("VOID: the real work overran its pace")
    return seconds


def compare(trace: str, scheme: str, times: np.ndarray) -> None:
    """Both the run and the simulation start with the trace's last rounds."""
    options, paces = SCHEMES[scheme], np.roll(times, WARM_UP, axis=0)
    if real := codedla.run(partial(mean_round, rounds=len(times), **options), emulate=paces):
        guess = simulate(times, stragglers=STRAGGLERS, **options).mean()
        error = 100 * (guess / real - 1)
        verdict = f"{error:+.1f} (within {TARGET}{'' if abs(error) <= TARGET else ': MISSED'})"
        row(trace, scheme, f"{1e3 * real:.1f}", f"{1e3 * guess:.1f}", verdict)


def main() -> None:
    require_data()
    under_mpiexec(WORKERS + 1)
    codedla.run(lambda pool: header("trace", "scheme", "emulated", "simulated", "difference, %"))
    compare("calm", "uncoded", np.full((20, WORKERS), SHARE))
    for name, (file, stride) in TRACES.items():
        times = paced(DATA / "traces" / name / file, stride, SHARE)[:, :WORKERS]
        for scheme in SCHEMES:
            compare(name, scheme, times)


if __name__ == "__main__":
    main()
