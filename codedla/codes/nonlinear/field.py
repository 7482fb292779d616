"""Numbers that NumPy code can add and multiply, so that a user's polynomial runs over a field.

A float is a fraction with a power of two below the line, and so has a residue modulo an odd prime.
The root first runs the polynomial on a `Bound`, to learn how large such fractions get.
"""

from numbers import Integral, Real
from typing import Any, NoReturn, TypeVar

import numpy as np

_Self = TypeVar("_Self", bound="_Ring")


def _fraction(constant: Real) -> tuple[int, int]:
    """Return a number as a numerator, and the bits of its denominator."""
    if isinstance(constant, Integral):
        return int(constant), 0
    numerator, denominator = float(constant).as_integer_ratio()
    return numerator, denominator.bit_length() - 1


class _Ring:
    """Everything but addition and multiplication, in terms of those."""

    __slots__ = ()

    def __add__(self, other: Any) -> Any:
        raise NotImplementedError

    def __mul__(self, other: Any) -> Any:
        raise NotImplementedError

    def __radd__(self, other: Any) -> Any:
        return self + other

    def __rmul__(self, other: Any) -> Any:
        return self * other

    def __neg__(self) -> Any:
        return self * -1

    def __sub__(self, other: Any) -> Any:
        return self + -other

    def __rsub__(self, other: Any) -> Any:
        return -self + other

    def __truediv__(self, other: Any) -> Any:
        return self._refuse() if isinstance(other, _Ring) else self * (1 / other)

    def __pow__(self, power: Any) -> Any:
        if not isinstance(power, Real) or power < 0 or power % 1:
            self._refuse()
        result: Any = 1
        for _ in range(int(float(power))):
            result = result * self
        return result

    def conjugate(self: _Self) -> _Self:
        return self

    def _refuse(self, *others: object) -> NoReturn:
        raise TypeError("it may only add, subtract and multiply, and divide by constants")

    __bool__ = __eq__ = __lt__ = __le__ = __gt__ = __ge__ = __rtruediv__ = __float__ = _refuse


class Residue(_Ring):
    __slots__ = ("prime", "value")

    def __init__(self, value: int, prime: int) -> None:
        self.value = value % prime
        self.prime = prime

    def __add__(self, other: Any) -> Any:
        if isinstance(other, np.ndarray):
            return NotImplemented
        return Residue(self.value + residue(other, self.prime), self.prime)

    def __mul__(self, other: Any) -> Any:
        if isinstance(other, np.ndarray):
            return NotImplemented
        return Residue(self.value * residue(other, self.prime), self.prime)


def residue(number: Any, prime: int) -> int:
    if type(number) is Residue:
        return number.value
    numerator, bits = _fraction(number)
    return numerator * pow((prime + 1) // 2, bits, prime) % prime


class Bound(_Ring):
    """Any multiple of ``2**-bits`` up to ``size`` of them, from a polynomial of this degree."""

    __slots__ = ("bits", "degree", "size")

    def __init__(self, size: int, bits: int, degree: int) -> None:
        self.size = size
        self.bits = bits
        self.degree = degree

    @classmethod
    def of(cls, number: Any) -> "Bound":
        if isinstance(number, Bound):
            return number
        if not isinstance(number, Real):
            raise TypeError(f"its constants must be real numbers, not {type(number).__name__}")
        numerator, bits = _fraction(number)
        return cls(abs(numerator), bits, 0)

    def at(self, bits: int) -> int:
        """Return the size in a finer unit."""
        return self.size << (bits - self.bits)

    def __add__(self, other: Any) -> Any:
        if isinstance(other, np.ndarray):
            return NotImplemented
        other = Bound.of(other)
        bits = max(self.bits, other.bits)
        return Bound(self.at(bits) + other.at(bits), bits, max(self.degree, other.degree))

    def __mul__(self, other: Any) -> Any:
        if isinstance(other, np.ndarray):
            return NotImplemented
        other = Bound.of(other)
        return Bound(self.size * other.size, self.bits + other.bits, self.degree + other.degree)
