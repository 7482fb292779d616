"""The sample code, with k = 3 and 2 parities, serves its model while workers are stopped."""

import sys

import numpy as np
from support import frozen, worker_pids

import codedla


def main(pool):
    from learning.test_learned import LearnedCode, task

    (model, x), code = task(), LearnedCode.load(sys.argv[1])
    true, pids = model(x).detach().numpy(), worker_pids(pool)
    patient = codedla.CodedMap(pool, model, code=code, deadline=60)
    for count in (1, 2, 100):
        ys, reconstructed = patient.call(x[:count])
        np.testing.assert_allclose(ys, true[:count], atol=1e-4)
        assert not reconstructed.any()
    m = codedla.CodedMap(pool, model, code=code, stragglers=2)
    for lost in ((1, 3), (0, 2), (3, 4)):
        with frozen([pids[worker] for worker in lost]):
            ys, reconstructed = m.call(x)
        assert (reconstructed == np.isin(np.arange(1000) // 334, lost)).all()
        np.testing.assert_allclose(ys[~reconstructed], true[~reconstructed], atol=1e-4)
        assert np.mean(ys.argmax(1) == true.argmax(1)) > 0.85
    print("done")


codedla.run(main)
