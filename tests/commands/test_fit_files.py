"""`codedla fit` with weights, and on several files that the workers read."""

import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from launching import in_process
from sklearn import metrics
from support import normal

from codedla.io import inputs
from codedla.models import LinearRegression, LogisticRegression, PoissonRegression
from codedla.models.stored import StoredModel

X = normal(60)
FRAME = pd.DataFrame(
    {
        "x": X,
        "city": np.repeat(["Nice", "Lyon", "7"], 20),
        "w": np.arange(60) % 4,
        "y": np.digitize(X + normal(60, seed=1), [-0.5, 0.5]) * (np.arange(60) >= 20),
    }
)
FEATURES = np.column_stack([X, pd.get_dummies(FRAME["city"])])
COLUMNS = "--target y --one-hot city --weights w --alpha 0.1"


@pytest.fixture
def fit(running_workers, tmp_path, monkeypatch):
    """Each file has one city, and the first has one class."""
    monkeypatch.chdir(tmp_path)
    FRAME.to_csv("all.csv", index=False)
    FRAME[:20].to_csv("a.csv", index=False)
    FRAME.iloc[20:40, ::-1].rename(columns=str.upper).to_csv("b.csv", index=False)
    FRAME[40:].to_csv("c.csv", index=False)
    return lambda flags: in_process(f"fit -o m {flags}")


@pytest.mark.parametrize(
    ("flags", "model", "score"),
    [
        ("linear", LinearRegression(), "R^2"),
        ("poisson", PoissonRegression(), "D^2"),
        ("logistic --class-weight balanced", LogisticRegression(class_weight="balanced"), "acy"),
    ],
)
def test_several_files_are_one_table(fit, monkeypatch, flags, model, score):
    model.set_params(alpha=0.1).fit(FEATURES, FRAME["y"], FRAME["w"])
    for files in ("all.csv", "a.csv b.csv c.csv"):
        done = fit(f"{files} {COLUMNS} --model {flags}")
        assert done.exit_code == 0
        assert "60 rows and 4 features, to predict column 'y'" in done.output
        found = float(re.search(rf"{re.escape(score)} (\S+)\.\n", done.output)[1])
        assert found == pytest.approx(model.score(FEATURES, FRAME["y"]), rel=1e-5)
        stored = StoredModel.load(Path("m"))
        np.testing.assert_allclose(stored.coef, np.atleast_2d(model.coef_), atol=1e-7)
        monkeypatch.setattr(inputs, "read_table", None)  # from now on, the root must not read


def test_libsvm_files_of_different_widths(fit):
    Path("a").write_text("2 1:1\n3 90000:1\n")
    Path("b").write_text("5 0:1\n7 4:1\n")
    assert fit("a b --model linear --no-intercept").exit_code == 0
    coef = StoredModel.load(Path("m")).coef[0]
    assert np.flatnonzero(coef).tolist() == [0, 1, 4, 90000]
    assert coef[coef != 0] == pytest.approx([5, 2, 7, 3])


def test_scores_of_two_classes(fit):
    frame = FRAME[["x"]].assign(y=FRAME["y"] > 0)
    frame.to_csv("two.csv", index=False)
    auc = metrics.roc_auc_score(frame["y"], X)
    assert f"AUC {auc:.6g}." in fit("two.csv --model logistic").output


@pytest.mark.parametrize(
    ("change", "flags", "message"),
    [
        (lambda f: f.rename(columns={"x": "z"}), COLUMNS, "d.csv has other columns than a.csv"),
        (lambda f: f.assign(w=-f["w"]), COLUMNS, "d.csv, line 3, column 'w': a weight cannot be"),
        (lambda f: f.assign(x="?"), COLUMNS, "d.csv, line 2, column 'x'"),
        (lambda f: f.iloc[:, ::-1], "--drop city", "so --target would not mean the same in both"),
        (lambda f: f, f"{COLUMNS} e.csv", "e.csv"),
        (lambda f: f, f"{COLUMNS} --weights y", "only one of the target, one-hot and the weights"),
    ],
)
def test_files_that_do_not_go_together(fit, change, flags, message):
    change(FRAME).to_csv("d.csv", index=False)
    done = fit(f"a.csv d.csv --model linear {flags}")
    assert (done.exit_code, len(done.output.splitlines())) == (1, 1)
    assert message in done.output
    assert not Path("m").exists()


def test_a_checkpoint_belongs_to_its_files_and_weights(fit):
    line = f"{COLUMNS} --model poisson --checkpoint c --resume"
    assert fit(f"a.csv b.csv {line} --max-iter 1").exit_code == 3
    assert "Going on from iteration 1" in fit(f"a.csv b.csv {line}").output
    FRAME[1:20].to_csv("a.csv", index=False)
    assert "its features differs" in fit(f"a.csv b.csv {line}").output
    Path("c").unlink()
    assert fit(f"all.csv {line}").exit_code == 0
    assert "another problem" in fit(f"all.csv {line.replace('--weights', '--drop')}").output
