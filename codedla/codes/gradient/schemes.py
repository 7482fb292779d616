"""The names that a sum's ``code=`` takes."""

from collections.abc import Callable

from codedla.codes.gradient import copies, cyclic, groups
from codedla.codes.gradient.code import GradientCode
from codedla.codes.layout import Demand

_BUILDERS: dict[str, Callable[[Demand, int], GradientCode]] = {
    "repetition": copies.streamed,
    "fractional": groups.fractional,
    "cyclic": cyclic.cyclic,
    "approximate": groups.approximate,
    "ignore": groups.ignore,
    "uncoded": copies.streamed,  # its demand allows no straggler
}
NAMES = (*_BUILDERS, "partial")
INEXACT = ("approximate", "ignore")


def build(name: str, demand: Demand, parts: int, slowdown: float = 2.0) -> GradientCode:
    if name == "partial":
        return cyclic.Partial(demand, parts, slowdown)
    return _BUILDERS[name](demand, parts)
