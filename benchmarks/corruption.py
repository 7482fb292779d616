"""The check for silent corruption: whether a small fault is caught, and its false alarms."""

import sys
import warnings
from pathlib import Path
from typing import Any

import numpy as np
from harness import DATA, at_least, at_most, check_product, header, require_data, row, under_mpiexec

import codedla
from codedla.io.inputs import read_matrix

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from support import column, corrupt

WORKERS, CLEAN_ROUNDS, CODES = 4, 100_000, ("mds", "repetition")


def caught(pool: Any) -> int:
    """Have each worker in turn put entries off by a millionth of the product's norm."""
    random, count = np.random.default_rng(0), 0
    A, x = random.standard_normal((8192, 4096)), random.standard_normal(4096)
    amount = 1e-6 * np.linalg.norm(A @ x)
    for worker in range(WORKERS):
        matrix, spoilt = codedla.CodedMatrix(pool, A), []
        for _ in range(5):
            matrix @ x

        def damage(result: np.ndarray, spoilt: list[bool] = spoilt) -> None:
            result[0] += 0 if spoilt else amount
            spoilt.append(True)

        corrupt(matrix, [worker], damage)
        before = column(pool, "wrong_rounds")
        with warnings.catch_warnings(record=True):
            warnings.simplefilter("always")
            check_product(matrix @ x, A, x)
        count += np.flatnonzero(column(pool, "wrong_rounds") - before).tolist() == [worker]
    return count


def alarms(pool: Any, dtype: type) -> tuple[int, int]:
    paths = [p for p in sorted((DATA / "matrices").rglob("*.mtx")) if not p.stem.endswith("_b")]
    random, each = np.random.default_rng(0), -(-CLEAN_ROUNDS // (len(paths) * len(CODES)))
    with warnings.catch_warnings(record=True) as seen:
        warnings.simplefilter("always")
        for path in paths:
            A = read_matrix(path)
            A = A.astype(np.promote_types(dtype, np.complex64) if A.dtype.kind == "c" else dtype)
            for code in CODES:
                matrix = codedla.CodedMatrix(pool, A, code=code, check="always")
                for _ in range(each):
                    matrix @ random.standard_normal(A.shape[1], dtype)
    return each * len(paths) * len(CODES), sum("corrected" in str(w.message) for w in seen)


def main(pool: Any) -> None:
    header("trial of the check", "rounds", "alarms")
    row("one entry off, 8192 x 4096", WORKERS, at_least(caught(pool), WORKERS))
    for dtype in np.float64, np.float32:
        rounds, count = alarms(pool, dtype)
        row(f"clean, on real matrices in {dtype.__name__}", rounds, at_most(count, 0))


if __name__ == "__main__":
    require_data()
    under_mpiexec(WORKERS + 1)
    codedla.run(main)
