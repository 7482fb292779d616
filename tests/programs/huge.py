"""A single array of more than 2 GiB, in each direction."""

import numpy as np
from support import Calls

import codedla


def main(pool):
    A = np.zeros((2**14 + 1, 2**14))
    A[:, -1] = np.arange(len(A))
    with codedla.CodedMatrix(pool, A, code="uncoded") as coded:
        np.testing.assert_array_equal(coded @ np.ones(2**14), A[:, -1])
    del A
    reply = Calls(pool, lambda worker, count: np.arange(count))(2**28 + 5)[0]
    assert reply[:: 2**26].tolist() == list(range(0, 2**28 + 1, 2**26))
    assert reply[-1] == 2**28 + 4
    print("done")


codedla.run(main)
