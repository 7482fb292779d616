"""A function of each input in a batch."""

from typing import NamedTuple

from codedla._checks import Array


# Users' pickles name this module.
class Outputs(NamedTuple):
    ys: Array
    reconstructed: Array
