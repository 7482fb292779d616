"""A user's parts and their ``load``, and how a worker calls it."""

import os
import pickle
import reprlib
import zlib
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from codedla import _checks
from codedla._checks import Array, Labels
from codedla.drivers.matrix.parts.operators import HeldOperator
from codedla.drivers.operands.operand import Operand
from codedla.pools.wire import payloads
from codedla.pools.wire.payloads import Carried, Carry

_BRIEF = reprlib.Repr()
_BRIEF.maxstring = _BRIEF.maxother = 120


class Fingerprint(NamedTuple):
    shape: tuple[int, int]
    dtype: np.dtype[Any]
    crc: int = 0  # of a matrix's bytes
    response: Array | None = None  # an operator's, which may differ by rounding

    @classmethod
    def of(cls, values: Any) -> "Fingerprint":
        if isinstance(values, HeldOperator):
            return cls(values.shape, values.dtype, response=values.response)
        arrays = (
            [values.indptr, values.indices, values.data] if _checks.sparse(values) else [values]
        )
        crc = 0
        for array in arrays:
            crc = zlib.crc32(array.ravel().view(np.uint8).data, crc)
        return cls(values.shape, values.dtype, crc)

    def matches(self, other: "Fingerprint") -> bool:
        if self.response is None or other.response is None:
            return self[:3] == other[:3] and self.response is other.response
        return self[:3] == other[:3] and HeldOperator.alike(
            self.response, other.response, self.dtype
        )


class Part(NamedTuple):
    number: int
    name: str
    pickled: Array
    fingerprint: Fingerprint | None = None  # of what it gave at first

    def check(self, found: Fingerprint) -> None:
        if self.fingerprint is not None and not self.fingerprint.matches(found):
            raise ValueError(
                f"{self.name} gave different data when it was loaded again. It must be the same "
                "on every worker for as long as the matrix is open, so seed any random numbers, "
                "and leave its files as they are"
            )


class Parts(NamedTuple):
    """The source of a matrix. Its shape and dtype are known only after an inventory."""

    load: Carried
    parts: list[Part]
    shape: tuple[int, int] = (0, 0)
    dtype: np.dtype[Any] = np.dtype(np.float64)
    columns: Any = None  # their labels, if the parts have an index of them

    @classmethod
    def of(cls, parts: Any, load: Callable[[Any], Any], carry: Carry) -> "Parts":
        _checks.function("load", load)
        listed = enumerate(_checks.listed("parts", parts))
        found = [Part(i, _name(i, part), payloads.snapshot(part)) for i, part in listed]
        return cls(carry(load), found)


def _name(number: int, part: Any) -> str:
    if isinstance(part, os.PathLike):
        part = os.fspath(part)
    return f"part {number} ({_BRIEF.repr(part)})" if isinstance(part, str) else f"part {number}"


class Loaded(NamedTuple):
    values: Any  # an array, which may still be the user's; a canonical CSR array; or an operator
    labels: Labels  # of its columns
    fingerprint: Fingerprint


class Loader:
    """It lives on a worker."""

    def __init__(self, load: Carried) -> None:
        self._load = payloads.restore(load)

    def __call__(self, part: Part) -> Loaded:
        try:
            given = self._load(pickle.loads(part.pickled.data))
            values = _values(given, part.name)
        except Exception as error:
            cause = f"{type(error).__name__}: {error}"
            raise RuntimeError(f"{part.name} could not be loaded: {cause}") from error
        loaded = Loaded(values, _checks.labels(given, first_axis=1), Fingerprint.of(values))
        part.check(loaded.fingerprint)
        return loaded


def _values(given: Any, name: str) -> Any:
    if given is None:
        raise TypeError("load returned None, not an array, a sparse matrix or a LinearOperator")
    if hasattr(given, "matvec"):
        return HeldOperator(given, name)
    if isinstance(given, list | tuple | np.ndarray) and np.shape(given[:1]) == (0,):
        return np.empty((0, 0))
    operand = Operand.of(given, "it")
    if not operand.sparse:
        return np.ascontiguousarray(operand.values, operand.dtype)
    operand.values.check_format(full_check=True)  # SciPy's kernels trust the indices
    return operand.values.astype(operand.dtype, copy=False)
