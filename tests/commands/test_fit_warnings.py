"""What `fit` and `predict` say about tables that may not mean what they hold."""

from pathlib import Path

import numpy as np
import pytest
from launching import in_process

from codedla.models.stored import StoredModel


@pytest.fixture
def fit(running_workers, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def fit(content, flags):
        Path("t").write_text(content)
        return in_process(f"fit t -o m {flags}")

    return fit


def test_a_row_of_totals(fit):
    done = fit("id,x,y\nA,1,3\nB,2,5\nC,3,7\nD,4,9\nTotal,10,24\n", "--model linear --drop id -q")
    assert (done.exit_code, "t: line 6 is the sum of the other rows" in done.output) == (0, True)


def test_categories_and_classes_that_differ_only_in_case(fit):
    content = "city,y\nLyon,yes\nlyon,no\nNice,Yes\nNice,no\n"
    output = fit(content, "--model logistic --one-hot city --alpha 1 --header").output
    assert "column 'city': 'Lyon' and 'lyon' differ only in case" in output
    assert "column 'y': 'Yes' and 'yes' differ only in case" in output


def test_advice_about_text_fits_the_column(fit):
    assert "with --one-hot" in fit("a,y\nred,1\nblue,2\n", "--model linear").output
    assert "another --target" in fit("a,y\n1,red\n2,blue\n", "--model linear").output


def test_empty_columns_stay_off_the_workers(fit, monkeypatch):
    from codedla.models import LinearRegression

    widths = []
    whole = LinearRegression._fit

    def watched(model, X, *others):
        widths.append(X.shape[1])
        return whole(model, X, *others)

    monkeypatch.setattr(LinearRegression, "_fit", watched)
    for _ in range(2):
        done = fit("2 1:1\n3 90000:1\n", "--model linear --no-intercept --checkpoint c --resume")
        coef = StoredModel.load(Path("m")).coef[0]
        assert (done.exit_code, np.flatnonzero(coef).tolist()) == (0, [0, 89999])
        assert coef[[0, -1]] == pytest.approx([2, 3])
    assert widths == [2, 2]
