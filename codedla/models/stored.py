"""A fitted model and its table's encoding, as `codedla fit` stores them, free of scikit-learn."""

import dataclasses
from pathlib import Path

import numpy as np
import scipy.special

from codedla._checks import Array
from codedla.io.stored import archives
from codedla.io.tables.encoding import Categories, Encoding

FORMAT_VERSION = 1
KINDS = ("linear", "logistic", "poisson")


@dataclasses.dataclass(frozen=True)
class StoredModel:
    kind: str
    encoding: Encoding
    classes: Categories | None
    coef: Array  # (outputs, features)
    intercept: Array  # (outputs,)
    settings: dict[str, float]  # for the record

    def save(self, path: Path) -> None:
        about = {
            "model": self.kind,
            "settings": self.settings,
            "classes": dataclasses.asdict(self.classes) if self.classes else None,
            "encoding": dataclasses.asdict(self.encoding),
        }
        arrays = {"coef": self.coef, "intercept": self.intercept}
        archives.save(path, "model", FORMAT_VERSION, about, arrays)

    @classmethod
    def load(cls, path: Path) -> "StoredModel":
        about, arrays = archives.load(path, "model", FORMAT_VERSION)
        try:
            hot = {int(c): Categories(**each) for c, each in about["encoding"]["one_hot"].items()}
            encoding = Encoding(**about["encoding"] | {"one_hot": hot})
            classes = Categories(**about["classes"]) if about["classes"] else None
            coef, intercept = arrays["coef"], arrays["intercept"]
            outputs = len(classes.values) if classes and len(classes.values) > 2 else 1
            if coef.shape != (outputs, encoding.features) or intercept.shape != (outputs,):
                raise ValueError("its coefficients do not fit its columns")
            if about["model"] not in KINDS or (about["model"] == "logistic") != bool(classes):
                raise ValueError("its kind is unknown")
            return cls(about["model"], encoding, classes, coef, intercept, about["settings"])
        except (KeyError, TypeError, AttributeError, ValueError) as error:
            raise ValueError(f"cannot read {path}: the model is damaged ({error})") from error

    def expected(self, products: Array) -> Array:
        """Return the predicted values, or each class's probability, given ``X @ coef.T``."""
        eta = products + self.intercept
        if self.kind == "logistic":
            return scipy.special.softmax(
                np.hstack([0 * eta, eta]) if len(self.coef) == 1 else eta, 1
            )
        with np.errstate(over="ignore"):
            return np.exp(eta[:, 0]) if self.kind == "poisson" else eta[:, 0]

    def predictions(self, expected: Array) -> Array:
        if self.classes is None:
            return expected
        labels = np.array(self.classes.values)
        if self.classes.numeric:
            whole = all(text.lstrip("-").isdecimal() for text in self.classes.values)
            if not whole or max(map(len, self.classes.values)) < 19:
                labels = labels.astype(np.int64 if whole else np.float64)
        return labels[expected.argmax(axis=1)]
