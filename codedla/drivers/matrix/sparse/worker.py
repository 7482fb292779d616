"""What a worker keeps of a sparse matrix."""

import itertools
from dataclasses import dataclass
from typing import Any

import numpy as np

from codedla.drivers.matrix.worker import MatrixBlock, Share

_STEP_ENTRIES = 2**18  # of a sparse piece


class SparseBlock(MatrixBlock):
    def __init__(self, share: Share) -> None:
        super().__init__(share)
        self.pieces: list[list[Any]] = []

    def _parts(self, place: int, request: Any, least_bytes: int) -> list[Any]:
        return self.pieces[place]


@dataclass
class SparsePiece:
    """An update that adds a worker's next piece, a CSR array; or none, if it holds none."""

    share: Share
    piece: Any

    def __call__(self, block: SparseBlock | None) -> SparseBlock:
        block = block or SparseBlock(self.share)
        if self.piece is not None:
            steps = min(self.piece.nnz // _STEP_ENTRIES, self.piece.shape[0])
            edges = np.linspace(0, self.piece.shape[0], max(1, steps) + 1).astype(int)
            parts = [self.piece[a:b] for a, b in itertools.pairwise(edges)]
            block.pieces.append(parts if steps > 1 else [self.piece])
        return block
