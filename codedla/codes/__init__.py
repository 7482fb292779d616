"""Erasure codes on blocks of numbers, usable without MPI.

Each is built as ``Code(n, k)``, and has ``encode``, ``decodable`` and ``decode``.
"""

from codedla.codes.finite_reed_solomon import FiniteReedSolomon
from codedla.codes.ldpc import LDPC
from codedla.codes.lt import LT
from codedla.codes.polar import Polar
from codedla.codes.random_mds import RandomMDS
from codedla.codes.reed_solomon import ReedSolomon
from codedla.codes.repetition import Repetition

__all__ = ["LDPC", "LT", "FiniteReedSolomon", "Polar", "RandomMDS", "ReedSolomon", "Repetition"]
