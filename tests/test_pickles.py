"""Users' pickles still load. The sample was made by the first release, from made-up data."""

import pickle
import zipfile

import numpy as np
import pytest
from support import ROOT

from codedla import codes, models

SAMPLE = zipfile.Path(ROOT / "tests" / "samples" / "pickles-1.zip")


def stored(name):
    return pickle.loads((SAMPLE / f"{name}.pickle").read_bytes())


def names(folder):
    return [path.name.removesuffix(".pickle") for path in (SAMPLE / folder).iterdir()]


@pytest.mark.parametrize("name", names("codes"))
def test_a_code_encodes_and_decodes_as_it_did(name):
    code, data, coded = stored(f"codes/{name}")
    assert type(code) is getattr(codes, name)
    np.testing.assert_allclose(code.encode(data), coded, atol=1e-9)
    np.testing.assert_allclose(code.decode(dict(enumerate(coded[1:], 1))), data, atol=1e-9)


@pytest.mark.parametrize("name", names("models"))
def test_a_fitted_estimator_predicts_as_it_did_and_fits_again(name):
    model, X, predicted = stored(f"models/{name}")
    assert type(model) is getattr(models, name)
    assert model.predict(X).tolist() == pytest.approx(predicted.tolist())
    assert model.fit(X, predicted).predict(X).shape == predicted.shape


@pytest.mark.parametrize("name", ["Report", "Plan"])
def test_reports_and_plans(name):
    value, fields = stored(f"results/{name}")
    assert value.to_dict() == fields
    assert "code" in str(value)


def test_what_drivers_return_and_raise():
    traffic, counts = stored("results/Traffic")
    assert (traffic.rows_sent, traffic.rows_uncoded) == counts
    outputs, ys = stored("results/Outputs")
    assert outputs.ys.tolist() == ys
    error, text = stored("results/WorkerError")
    assert (str(error), error.worker, error.host) == (text, 1, "node")


def test_a_learned_code():
    pytest.importorskip("torch", reason="needs the torch extra")
    code, blocks, parity = stored("torch/LearnedCode")
    np.testing.assert_allclose(code._map_code().encode(blocks)[-1], parity, atol=1e-5)
