"""Real tables, and the objectives that scikit-learn and CVXPY reach."""

import re

import numpy as np
from sklearn import datasets, linear_model, metrics, preprocessing


def classification(data, name):
    if name != "amazon":
        X, y = datasets.load_svmlight_file(str(data / "tables/libsvm" / name))
        return X, y
    path = data / "tables/csv/amazon_employee_access_train.csv"
    table = np.loadtxt(path, delimiter=",", skiprows=1)
    return preprocessing.OneHotEncoder().fit_transform(table[:, 1:]), table[:, 0]


def wine(data):
    table = np.loadtxt(data / "tables/csv/winequality-red.csv", delimiter=";", skiprows=1)
    return table[:, :-1], table[:, -1]


def nist(data, name):
    """Return X, y and the certified coefficients, the intercept first."""
    text = (data / "tables/nist_strd" / f"{name}.dat").read_text()
    first, last = map(int, re.search(r"Data +\(lines (\d+) to (\d+)", text).groups())
    table = np.loadtxt(text.splitlines()[first - 1 : last])
    return table[:, 1:], table[:, 0], np.array(re.findall(r"(?m)^ +B\d+ +(\S+)", text), float)


def objective(model, X, y, alpha, l1_ratio=0.0):
    if hasattr(model, "predict_proba"):
        loss = metrics.log_loss(y, model.predict_proba(X))
    else:
        power = int("Poisson" in type(model).__name__)
        loss = metrics.mean_tweedie_deviance(y, model.predict(X), power=power) / 2
    w = model.coef_.ravel()
    return loss + alpha * (l1_ratio * np.abs(w).sum() + (1 - l1_ratio) / 2 * w @ w)


def best_logistic(X, y, alpha, solver="newton-cg"):
    peer = linear_model.LogisticRegression(C=1 / (alpha * len(y)), solver=solver, tol=1e-10)
    return peer.fit(X, y)


def convex_relu_optimum(X, y, gates, alpha):
    import cvxpy as cp

    X = np.column_stack([X, np.ones(len(X))])
    on = 1.0 * (X @ gates >= 0)
    pair = [cp.Variable(gates.shape) for _ in range(2)]
    outputs = cp.sum(cp.multiply(on, X @ (pair[0] - pair[1])), axis=1)
    penalty = sum(cp.sum(cp.norm(each, axis=0)) for each in pair)
    return cp.Problem(
        cp.Minimize(cp.sum_squares(outputs - y) / (2 * len(y)) + alpha * penalty),
        [cp.multiply(2 * on - 1, X @ each) >= 0 for each in pair],
    ).solve(solver="CLARABEL", canon_backend="SCIPY")
