"""What the root learns of each part, and of the matrix that they make."""

from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np

from codedla import _checks
from codedla._checks import Array, Labels
from codedla.drivers.matrix.parts.operators import HeldOperator
from codedla.drivers.matrix.parts.source import Fingerprint, Loaded, Parts
from codedla.drivers.operands import row_norms
from codedla.drivers.operands.operand import Operand

_MARKS = 65

Kind: TypeAlias = Literal["dense", "sparse", "operator"]
KINDS: tuple[Kind, ...] = ("dense", "sparse", "operator")  # a mixture is of the last that it holds


def kind_of(values: Any) -> Kind:
    if isinstance(values, HeldOperator):
        return "operator"
    return "sparse" if _checks.sparse(values) else "dense"


class Summary(NamedTuple):
    kind: Kind
    fingerprint: Fingerprint
    labels: Labels
    logs: Array  # of the rows' norms, packed
    marks: Array  # shape (2, k): some rows from 0 to the height, and the entries above each
    longest_row: int  # if it is sparse
    has_adjoint: bool

    @classmethod
    def of(cls, loaded: Loaded) -> "Summary":
        values, labels, fingerprint = loaded
        kind, (height, width) = kind_of(values), values.shape
        marks, longest, has_adjoint = np.array([[0, height], [0, height * width]]), 0, True
        if kind == "operator":  # whose rows' norms are unknown
            logs = np.full(height, 0.0 if np.isfinite(values.response).all() else np.nan)
            has_adjoint = values.has_adjoint
        else:
            logs = row_norms.log_norms(Operand(values))
        if kind == "sparse":
            work = values.indptr + np.arange(height + 1)
            rows = np.unique(np.searchsorted(work, np.linspace(0, work[-1], _MARKS)))
            marks = np.array([rows, values.indptr[rows]], np.int64)
            longest = int(np.diff(values.indptr).max(initial=0))
        return cls(kind, fingerprint, labels, row_norms.packed(logs), marks, longest, has_adjoint)


class Catalogue:
    """A matrix of parts. Parts without rows have no say in its width, dtype or kind."""

    def __init__(self, source: Parts, summaries: list[Summary]) -> None:
        self._summaries = summaries
        pairs = list(zip(source.parts, summaries, strict=True))
        self.parts = [part._replace(fingerprint=summary.fingerprint) for part, summary in pairs]
        heights = [summary.fingerprint.shape[0] for summary in summaries]
        self.starts = np.cumsum([0, *heights])  # each part's first row, and then the end
        self._filled = [(part.name, each) for part, each in pairs if each.fingerprint.shape[0]]
        labels = self._check_parts()
        counted = [summary for _, summary in self._filled] or summaries
        self.shape = sum(heights), max(summary.fingerprint.shape[1] for summary in counted)
        self.dtype = np.result_type(*{summary.fingerprint.dtype for summary in counted})
        self.kind = max((summary.kind for summary in counted), key=KINDS.index)
        self.entries = sum(int(summary.marks[1, -1]) for summary in counted)
        self.longest_row = max(summary.longest_row for summary in counted)
        if self.kind != "dense" and self.first("dense"):
            self.longest_row = self.shape[1]
        columns = next((each for each in labels if hasattr(each, "equals")), None)
        self.source = Parts(source.load, self.parts, self.shape, self.dtype, columns)

    def _check_parts(self) -> Labels:
        """Return the labels that their columns share."""
        labels: Labels = ()
        for name, summary in self._filled:
            first, width = self._filled[0][0], self._filled[0][1].fingerprint.shape[1]
            if (found := summary.fingerprint.shape[1]) != width:
                raise ValueError(f"{name} has {found} columns, but {first} has {width}")
            labels = _checks.common_labels(f"{name} and those before it", labels, summary.labels)
            logs = row_norms.unpacked(summary.logs)
            if summary.kind == "operator" and np.isnan(logs[0]):
                raise ValueError(f"the operator of {name} gives NaN or infinity")
            row_norms.exponents(logs, name)
        return labels

    def first(self, kind: Kind) -> str | None:
        """Return the name of the first part of that kind."""
        return next((name for name, summary in self._filled if summary.kind == kind), None)

    def first_without_adjoint(self) -> str | None:
        return next((name for name, summary in self._filled if not summary.has_adjoint), None)

    def logs(self) -> Array:
        return row_norms.unpacked(np.concatenate([each.logs for each in self._summaries]))

    def work_marks(self) -> tuple[Array, Array]:
        """Return some rows, and the work above each. An operator's is taken to go by its rows."""
        rows, entries = [np.zeros(1, np.int64)], [np.zeros(1, np.int64)]
        for _, summary in self._filled:
            rows.append(rows[-1][-1] + summary.marks[0, 1:])
            entries.append(entries[-1][-1] + summary.marks[1, 1:])
        marked = np.concatenate(rows)
        return marked, marked if self.kind == "operator" else marked + np.concatenate(entries)

    def within(self, rows: slice) -> list[int]:
        """Return the numbers of the parts that have some of these rows."""
        first = int(np.searchsorted(self.starts, rows.start, "right")) - 1
        stop = int(np.searchsorted(self.starts, rows.stop)) if rows.start < rows.stop else 0
        return [i for i in range(first, stop) if self.starts[i] < self.starts[i + 1]]
