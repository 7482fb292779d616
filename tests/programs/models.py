"""models.py DATA: the estimators on real tables, with two workers frozen after each set-up."""

import contextlib
import sys
import warnings
from pathlib import Path

import codedla


def main(pool):
    import numpy as np
    import references
    from sklearn import linear_model, model_selection, pipeline, preprocessing
    from support import frozen, worker_pids

    from codedla.models import LinearRegression, LogisticRegression, PoissonRegression

    warnings.simplefilter("error")
    data, pids = Path(sys.argv[1]), worker_pids(pool)

    def fit(kind, X, y, **options):
        with contextlib.ExitStack() as stack:

            def freeze(model):
                if model.n_iter_ == 1:
                    stack.enter_context(frozen(pids[2:4]))

            return kind(pool, stragglers=2, **options).fit(X, y, callback=freeze)

    def compare(kind, peer, X, y, **penalty):
        best = references.objective(peer, X, y, **penalty)
        for route in ("sums", "products"):
            model = fit(kind, X, y, route=route, **penalty)
            excess = references.objective(model, X, y, **penalty) / best - 1
            print(kind.__name__, X.shape, route, model.n_iter_, f"{excess:.1e}")
            assert abs(excess) < 1e-6

    for name in ("heart_scale", "a9a", "amazon"):
        X, y = references.classification(data, name)
        compare(LogisticRegression, references.best_logistic(X, y, 1e-4), X, y, alpha=1e-4)

    X, y = references.wine(data)
    compare(LinearRegression, linear_model.Ridge(1e-3 * len(y)).fit(X, y), X, y, alpha=1e-3)
    lasso = linear_model.Lasso(1e-3, tol=1e-12, max_iter=10**5).fit(X, y)
    compare(LinearRegression, lasso, X, y, alpha=1e-3, l1_ratio=1.0)
    poisson = linear_model.PoissonRegressor(alpha=1e-3, solver="newton-cholesky", tol=1e-12)
    compare(PoissonRegression, poisson.fit(X, y), X, y, alpha=1e-3)

    def search(model):
        steps = pipeline.Pipeline([("scale", preprocessing.StandardScaler()), ("model", model)])
        grid = model_selection.GridSearchCV(steps, {"model__alpha": [1e-3, 1]}, cv=2)
        return grid.fit(X, y).cv_results_["mean_test_score"]

    rounds = pool.report().to_dict()["rounds"]
    np.testing.assert_allclose(search(LinearRegression(pool)), search(LinearRegression()))
    assert pool.report().to_dict()["rounds"] > rounds

    for name in ("Longley", "Norris"):
        X, y, certified = references.nist(data, name)
        for code in ("auto", "cyclic", "mds"):
            model = fit(LinearRegression, X, y, code=code)
            print(name, code, np.abs([model.intercept_, *model.coef_] / certified - 1).max())
            np.testing.assert_allclose([model.intercept_, *model.coef_], certified, rtol=1e-8)
    print("done")


codedla.run(main)
