"""real_files.py FOLDER: the dense form of each matrix file, with each code and workers frozen."""

import sys
from pathlib import Path

from support import FLOAT_CODES, dense, frozen, normal, product_check, worker_pids

import codedla
from codedla.io.inputs import read_matrix


def main(pool):
    pids = worker_pids(pool)
    paths = [p for p in sorted(Path(sys.argv[1]).rglob("*")) if p.suffix in (".mtx", ".gz", ".npz")]
    for number, path in enumerate(paths):
        A = dense(read_matrix(path))
        x = normal(A.shape[1])
        check = product_check(A, x)
        for code in ("uncoded", *FLOAT_CODES):
            with codedla.CodedMatrix(pool, A, code=code, stragglers=2) as coded:
                check(coded @ x)
                with frozen(
                    [] if code == "uncoded" else [pids[number % 8], pids[(number + 3) % 8]]
                ):
                    check(coded @ x)
    print(len(paths))


codedla.run(main)
