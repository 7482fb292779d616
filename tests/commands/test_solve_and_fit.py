"""`codedla solve`, `fit` and `predict`."""

import re
import shutil

import numpy as np
import pandas as pd
import pytest
import references
import scipy.sparse
from launching import in_process, mpiexec
from sklearn import datasets, linear_model, preprocessing
from support import ROOT, dense, normal

from codedla.io.inputs import read_matrix

SAMPLES = ROOT / "tests" / "samples"
A, B = normal((30, 8)), normal(30, seed=1)


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.save("A.npy", A)
    np.savetxt("b.txt", B)
    shutil.copy(SAMPLES / "pets.csv", tmp_path)
    return tmp_path


PETS = "fit pets.csv --model logistic --target kind --one-hot coat --drop name --alpha 0.01"


def test_solve_statuses():
    done = in_process("solve A.npy b.txt -o x.csv --workers 2 --max-iter 2 -q")
    assert (done.exit_code, done.output[:30]) == (3, "Not converged, in 2 iterations")
    done = in_process("solve A.npy b.txt -o x.csv --workers 2 --method lsmr")
    assert done.exit_code == 0
    assert re.search(r"Solved in \d+ iterations.*residual.*\n.* s.*stragglers? skip", done.output)
    np.testing.assert_allclose(np.loadtxt("x.csv"), np.linalg.lstsq(A, B, None)[0])


def test_solve_takes_a_block_damping_and_a_first_guess():
    block = normal((30, 3), seed=2)
    np.savetxt("B.csv", block, delimiter=",")
    line = "solve A.npy B.csv --workers 2 --damp 2"
    output = in_process(f"{line} -o x.npy --method auto").output
    assert re.search("iterations of sketch.*worst of 3 right-hand sides", output)
    expected = np.linalg.solve(A.T @ A + 4 * np.eye(8), A.T @ block)
    np.testing.assert_allclose(np.load("x.npy"), expected)
    np.save("K.npy", A.T @ A + 4 * np.eye(8))
    np.save("B.npy", A.T @ block)
    done = in_process("solve K.npy B.npy -o y.npy --workers 2 --preconditioner jacobi --x0 x.npy")
    assert "Solved in 0 iterations of cg with the jacobi preconditioner" in done.output
    for flags in ("--method cg --damp 1", "--method lsqr --preconditioner jacobi"):
        assert in_process(f"solve K.npy B.npy -o y.npy {flags}").exit_code == 2


def test_svd():
    np.save("A.npy", wide := normal((60, 90)))
    line = "svd A.npy -k 3 -o s.csv --left U.npy --right Vh.mtx --workers 2"
    done = in_process(f"{line} --max-iter 1")
    assert (done.exit_code, "Raise --max-iter" in done.output) == (3, True)
    assert in_process(line).exit_code == 0
    U, s, Vh = np.linalg.svd(wide)
    found = np.load("U.npy") * np.loadtxt("s.csv") @ read_matrix("Vh.mtx")
    np.testing.assert_allclose(found, U[:, :3] * s[:3] @ Vh[:3], atol=1e-7)


def save_rod(ends, b):
    matrix = 2 * np.eye(20) - np.eye(20, k=1) - np.eye(20, k=-1)
    matrix[0, 0] = matrix[-1, -1] = ends
    np.save("A.npy", matrix)
    np.save("b.npy", b)


def test_solve_goes_on_past_huge_rows_and_speaks_of_residuals():
    save_rod(1e12, np.ones(20))
    done = in_process("solve A.npy b.npy -o x.npy --workers 2")
    assert done.exit_code == 0
    assert np.load("x.npy").max() == pytest.approx(45)
    assert "relative residual" in done.output
    assert "error" not in done.output


@pytest.mark.parametrize(
    ("flags", "status", "message"),
    [
        ("--method lsqr", 0, "singular, or nearly so: x only minimises the residual"),
        ("--method cg", 1, "singular or indefinite; use lsqr"),
        ("--method gmres", 3, "may be singular or badly scaled: scale its rows"),
        ("--method auto", 3, "try --method sketch, which minimises the residual"),
        ("--rtol nan", 2, "--rtol must be a number"),
    ],
)
def test_a_system_with_no_solution(flags, status, message):
    save_rod(1, np.arange(20))
    done = in_process(f"solve A.npy b.npy -o x.npy --workers 2 -q {flags}")
    assert done.exit_code == status
    assert message in done.output


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("solve b.txt A.npy -o x.npy --x0 A.npy", "(30, 1), but A.npy has shape (30, 8)"),
        ("solve A.npy b.txt -o x.npy --preconditioner jacobi", "needs a square matrix"),
        ("svd A.npy -k 9 -o s.npy", "k must be at most 8"),
        ("svd A.npy -k 2 -o s.npy --left U.png", "cannot write U.png"),
        ("solve A.npy pets.csv:weight -o x.npy", "has 9 entries"),
        ("solve A.npy b.txt -o x.npy --method cg", "square"),
        ("solve A.npy b.txt -o b.txt", "would overwrite"),
        ("fit pets.csv --model logistic -o m", "line 2, column 'name': 'Ash' is not a number"),
        ("fit pets.csv --model linear --target wait -o m", "no column 'wait'; it has 'name'"),
        (f"{PETS} --drop coat -o m", "only one of"),
        (f"{PETS} --test A.npy -o m", "no names to match them by"),
        (f"{PETS} --alpha -1 -o m", "alpha"),
        ("fit A.npy --model poisson -o m", "a count cannot be negative"),
        ("predict A.npy pets.csv -o p.csv", "not a codedla model"),
    ],
)
def test_failures_get_one_line_and_change_no_file(running_workers, files, line, message):
    before = {path: path.read_bytes() for path in files.iterdir()}
    done = in_process(f"{line} --workers 2 -q")
    assert (done.exit_code, len(done.output.splitlines())) == (1, 1)
    assert message in done.output
    assert {path: path.read_bytes() for path in files.iterdir()} == before


def test_fit_and_predict_labels(running_workers, files):
    assert in_process(f"{PETS} -o m --workers 2 --max-iter 1").exit_code == 3
    assert "Test: accuracy 1." in in_process(f"{PETS} -o m --workers 2 --test pets.csv").output
    pets = pd.read_csv("pets.csv")
    pets[["coat", "weight"]].rename(columns=str.upper).to_parquet("new")
    for model in ("m", SAMPLES / "model-1.npz"):
        assert in_process(f"predict {model} new -o p.npy").exit_code == 0
        assert np.load("p.npy").tolist() == pets["kind"].tolist()
    in_process("predict m new -o p.csv --workers 2")
    assert (files / "p.csv").read_text().split()[:4] == ["prediction", "cat", "dog", "'=fish"]
    in_process("predict m new -o p.csv --probabilities")
    chances = pd.read_csv("p.csv")
    assert list(chances) == ["P(=fish)", "P(cat)", "P(dog)"]
    X = np.column_stack([pets["weight"], pd.get_dummies(pets["coat"])])
    peer = references.best_logistic(X, pets["kind"], 0.01)
    np.testing.assert_allclose(chances, peer.predict_proba(X), atol=1e-5)


def test_a_newer_or_damaged_model_is_refused():
    with np.load(SAMPLES / "model-1.npz") as archive:
        arrays = dict(archive)
    newer = arrays["about"].tobytes().replace(b'"format_version": 1', b'"format_version": 9')
    np.savez("new.npz", **arrays | {"about": np.frombuffer(newer, np.uint8)})
    np.savez("bad.npz", **arrays | {"coef": np.ones(2)})
    assert "upgrade codedla" in in_process("predict new.npz pets.csv -o p.csv").output
    assert "damaged" in in_process("predict bad.npz pets.csv -o p.csv").output


def launch(*arguments):
    return mpiexec(4, "-m", "codedla", *arguments).stdout


@pytest.mark.launches
@pytest.mark.real
@pytest.mark.parametrize(
    ("name", "rhs", "method"),
    [
        ("converted/well1850.mtx", "converted/well1850_b.mtx", "lsmr"),
        ("494_bus.mat", None, "cg"),
        ("bcsstk09.mtx", None, "cg"),
        ("e05r0200.mtx.gz", "e05r0200_rhs1.mtx.gz", "gmres"),
    ],
)
def test_real_systems(data, name, rhs, method):
    matrix = dense(read_matrix(data / "matrices" / name))
    np.save("b.npy", np.ones(len(matrix)))
    rhs = data / "matrices" / rhs if rhs else "b.npy"
    launch("solve", data / "matrices" / name, rhs, "-o", "x.npy", "--method", method)
    best = np.linalg.lstsq(matrix, read_matrix(rhs).ravel(), None)[0]
    assert np.linalg.norm(np.load("x.npy") - best) < 1e-8 * np.linalg.norm(best)


@pytest.mark.real
@pytest.mark.parametrize(
    ("name", "model", "target", "more"),
    [
        ("csv/winequality-red.csv", "poisson", "quality", ""),
        ("csv/kc_house_data.csv", "linear", "price", "--drop date --one-hot zipcode"),
        ("csv/covtype_sample.csv", "logistic", "Cover_Type", ""),
        ("csv/amazon_employee_access_train.csv", "logistic", "ACTION", "--one-hot all"),
        ("libsvm/heart_scale", "logistic", "label", ""),
        ("libsvm/a9a", "logistic", "label", ""),
    ],
)
def test_real_tables(running_workers, data, name, model, target, more):
    path, alpha = data / "tables" / name, 0.01
    done = in_process(f"fit {path} --model {model} --target {target} {more} --alpha {alpha} -o m")
    assert done.exit_code == 0
    if "libsvm" in name:
        X, y = datasets.load_svmlight_file(str(path))
    else:
        frame = pd.read_csv(path, sep=";" if "wine" in name else ",")
        y, X = frame.pop(target), frame.drop(columns="date", errors="ignore")
        if "zipcode" in more:
            X = pd.get_dummies(X, columns=["zipcode"]).astype(float)
        elif more:
            X = preprocessing.OneHotEncoder().fit_transform(X)
    if model == "logistic":
        solver = "newton-cg" if scipy.sparse.issparse(X) else "newton-cholesky"
        expected = references.best_logistic(X, y, alpha, solver).predict_proba(X)
    elif model == "linear":
        expected = linear_model.Ridge(alpha * len(y), solver="svd").fit(X, y).predict(X)
    else:
        peer = linear_model.PoissonRegressor(alpha=alpha, solver="newton-cholesky", tol=1e-10)
        expected = peer.fit(X, y).predict(X)
    in_process(f"predict m {path} -o p.npy" + " --probabilities" * (model == "logistic"))
    np.testing.assert_allclose(np.load("p.npy"), expected, rtol=1e-6, atol=1e-4)
    if name.endswith("a9a"):
        for suffix in (".t", "_pm1.t"):
            in_process(f"predict m {path}{suffix} -o {suffix}.npy")
        np.testing.assert_array_equal(np.load(".t.npy"), np.load("_pm1.t.npy"))
        labels = datasets.load_svmlight_file(f"{path}.t")[1]
        assert np.mean(np.load(".t.npy") == labels) > 0.84
        done = in_process(f"fit {path} --model logistic --test {path}_pm1.t -o m --workers 2")
        assert "the class '-1' is not in the training data" in done.output


@pytest.mark.launches
@pytest.mark.real
def test_a_fit_to_several_files_under_mpi(data):
    frame = pd.read_csv(data / "tables/csv/winequality-red.csv", sep=";")
    for number in range(4):
        frame[number::4].to_csv(f"{number}.csv", index=False)
    launch("fit", "0.csv", "1.csv", "2.csv", "3.csv", "--model", "linear", "-o", "m")
    launch("predict", "m", "0.csv", "-o", "p.npy", "--stragglers", 1)
    y = frame.pop("quality")
    expected = linear_model.LinearRegression().fit(frame, y).predict(frame[::4])
    np.testing.assert_allclose(np.load("p.npy"), expected)
