"""Solvers that need few rounds, take blocks of vectors, and resume from checkpoints.

They take a `CodedMatrix`, any other ``LinearOperator``, an array or a sparse matrix.
"""

from codedla.linalg.least_squares import lstsq
from codedla.linalg.solution import NotConverged, Solution
from codedla.linalg.spectra import eigh, svd
from codedla.linalg.systems import solve
from codedla.linalg.tall import qr

__all__ = ["NotConverged", "Solution", "eigh", "lstsq", "qr", "solve", "svd"]
