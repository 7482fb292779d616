"""Two of the workers are stopped after set-up, and later go on. No repair replaces them."""

import numpy as np
from support import (
    assert_product,
    column,
    counting_plans,
    frozen,
    normal,
    resident,
    silent,
    until,
    worker_pids,
)

import codedla


def main(pool):
    pids = worker_pids(pool)
    everyone = [*pids, None]  # None is this process
    small, wide, tall = normal((64, 16)), normal((16, 2**20)), normal((2**19, 2))
    coded = [codedla.CodedMatrix(pool, A, stragglers=2, adapt=False) for A in (small, wide, tall)]
    x, long = normal(16), normal(2**20)
    expected = wide @ long

    def all_have_joined():
        assert_product(coded[0] @ x, small, x)
        return not column(pool, "joining").any()

    until(all_have_joined, 120)  # blocks that came late would look like a leak
    with frozen(pids[1:3]), counting_plans() as plans:
        for number in range(2000):
            if number == 400:
                before = resident(everyone)
            assert_product(coded[0] @ (x + number), small, x + number)
        assert (resident(everyone) - before < 2).all(), resident(everyone) - before
    assert plans["launched"] > 500, plans
    with frozen(pids[4:6]):
        for number in range(1, 51):
            if number == 10:
                before = resident(everyone)
            np.testing.assert_allclose(coded[1] @ (number * long), number * expected, atol=1e-5)
        assert (resident(everyone) - before < 30).all(), resident(everyone) - before
    used = column(pool, "used_pieces")
    with frozen([pids[0], pids[7]]):
        assert_product(coded[1] @ long, wide, long)
    assert (column(pool, "used_pieces") > used)[1:7].all()

    # One worker's share is replaced, so large replies are still on their way at the end.
    X = normal((2, 8))
    with silent(pool, [3]):
        assert_product(coded[2] @ X, tall, X)
        second = codedla.CodedMatrix(pool, wide, stragglers=2)
        assert_product(second @ long, wide, long)
    print("done")


codedla.run(main)
