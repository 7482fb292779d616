"""The powers of two that a product takes out of its rows and vectors."""

from typing import Any

import numpy as np

from codedla._checks import Array
from codedla.drivers.matrix.checksum import row_weights
from codedla.drivers.operands import row_norms, scaling

# Vectors are scaled too, unless their exponents lie within these.
_MODERATE = {"f": 20, "F": 20, "d": 256, "D": 256}


class Scaler:
    """Brings rows to like norms before a code mixes them, and keeps every sum within range.

    ``parity`` and ``all_parity`` say whether some or all of the code's pieces mix rows. A code that
    is ``correcting`` compares replies with a fixed noise, so it needs every vector scaled.
    """

    def __init__(
        self, logs: Array, dtype: np.dtype[Any], *, parity: bool, all_parity: bool, correcting: bool
    ) -> None:
        self._dtype, self._all_parity, self._correcting = dtype, all_parity, correcting
        self.exponents, self.nonzero = row_norms.exponents(logs)
        self.scales: scaling.RowScales | None = None  # from the coded rows to the matrix's
        self.inverse: scaling.RowScales | None = None
        if parity or correcting:
            signs = self.nonzero.astype(np.int8)
            if all_parity:  # for the estimate, whose cross terms then cancel
                signs *= np.random.default_rng(0).choice(np.array([-1, 1], np.int8), len(signs))
            self.scales = scaling.RowScales.of(self.exponents, signs)
            self.inverse = scaling.RowScales.of(-self.exponents, signs)
        # Plain pieces stay as they are, and only their replies are scaled, when a decode needs
        # them. But a reply from a row near the ends of the range might overflow or lose digits.
        self.copies_scaled = self.extreme(self.exponents)
        self._top = 0  # no row's exponent is larger, unless the rows are scaled
        self._make_headroom(self.exponents)

    def extreme(self, exponents: Array) -> bool:
        largest = np.abs(exponents).max(initial=0)
        return self.scales is not None and bool(largest >= np.finfo(self._dtype).maxexp // 2)

    def can_scale(self, logs: Array) -> bool:
        """Say whether rows of these norms can join the plain pieces as those are kept."""
        return self.copies_scaled or not self.extreme(row_norms.exponents(logs)[0])

    def retake_norms(self, index: Array, logs: Array) -> None:
        """Take those of rows that are replaced or appended. Planned rounds must then be dropped."""
        exponents, nonzero = row_norms.exponents(logs)
        self.exponents = scaling.written(self.exponents, index, exponents)
        self.nonzero = scaling.written(self.nonzero, index, nonzero)
        if self.scales is not None and self.inverse is not None:
            signs = nonzero.astype(np.int8)
            if self._all_parity:
                signs *= np.sign(row_weights(0 * exponents, self._dtype, index)).astype(np.int8)
            self.scales = self.scales.with_rows(index, exponents, signs)
            self.inverse = self.inverse.with_rows(index, -exponents, signs)
        self._make_headroom(exponents)

    def _make_headroom(self, exponents: Array) -> None:
        # Where rows are never scaled, no sum overflows if the vector's norm is under 2**headroom.
        if self.scales is None:
            self._top = int(exponents.max(initial=self._top))
        self._headroom = {char: np.finfo(char).maxexp - 1 - self._top for char in _MODERATE}
        self._quick = {  # the squared norms of vectors that need no scaling
            char: (4.0**-most, 4.0 ** min(most, self._headroom[char]))
            for char, most in _MODERATE.items()
        }

    def request(self, x: Array, dtype: np.dtype[Any]) -> tuple[Array, Array | None]:
        """Return a copy of x to send, and the exponents taken out of its columns, if any."""
        request = np.array(x, dtype, order="C")
        if dtype.kind != self._dtype.kind:
            request = request.view(dtype.char.lower())
        if request.shape[1] == 1 and not self._correcting:  # the commonest case, made quick
            least, most = self._quick[dtype.char]
            if least < float(np.vdot(request, request).real) < most:
                return request, None
        largest = scaling.largest_part(request, axis=0)
        if not np.isfinite(largest).all():
            raise ValueError("the vector holds NaN or infinity, which a coded product cannot carry")
        exponents = np.frexp(largest)[1]
        if self.scales is None:  # no further than needed, which would lose small entries
            norms = exponents + len(request).bit_length() // 2 + 1
            more = np.maximum(0, norms - self._headroom[dtype.char])
            if not more.any():
                return request, None
            scaling.rescale(request, -more, request)
            return request, more
        if np.abs(exponents).max() < _MODERATE[dtype.char] and not self._correcting:
            return request, None
        scaling.rescale(request, -exponents, request)
        rest = np.frexp(np.linalg.norm(request, axis=0))[1]
        scaling.rescale(request, -rest, request)
        return request, exponents + rest
