"""One call of a coded map: what each worker is asked, and when the answers are enough."""

import math
import time
from typing import Any

import numpy as np

from codedla import _checks
from codedla._checks import Array, Labels
from codedla.codes.nonlinear.code import MapCode
from codedla.drivers.map.worker import Labelled, Queries
from codedla.drivers.operands import batches
from codedla.pools.work import Collector

# Before it approximates, a call waits so many times as long as it has taken, and this much more.
_PATIENCE = 2.0
_LEAST_SECONDS = 0.05


class _MapCollector(Collector):
    _labels: tuple[Labels, ...] = ()

    def _bare(self, answer: Array | Labelled) -> Array:
        if not isinstance(answer, Labelled):
            return answer
        self._labels += (answer.labels,)
        return answer.ys

    def check_labels(self) -> None:
        for labels in self._labels[1:]:
            _checks.common_labels("func's results for two inputs", self._labels[0], labels)


class CopiesCollector(_MapCollector):
    """Plain inputs, each on ``copies`` workers. With workers to spare, all copies start at once."""

    def __init__(self, xs: Array, workers: int, copies: int) -> None:
        self._at_once = len(xs) * copies <= workers
        self._workers = workers
        self._copies = copies
        self._blocks = np.array_split(xs, min(len(xs), workers))
        self._answers: dict[int, Array] = {}

    def queries(self, worker: int) -> Queries:
        blocks = self._blocks
        cost = self._workers / len(self._blocks)
        starters = len(blocks) * self._copies if self._at_once else len(blocks)
        own = [worker % len(blocks)] if worker < starters else []
        extra = {piece: blocks[piece] for piece in self.wanted(worker)}
        return Queries({piece: blocks[piece] for piece in own}, extra, False, cost)

    def add(self, worker: int, piece: int, value: Any) -> bool:
        if piece in self._answers:
            return False
        self._answers[piece] = self._bare(value)
        return True

    def enough(self, finished: int) -> bool:
        return len(self._answers) == len(self._blocks)

    def wanted(self, worker: int) -> list[int]:
        before = ((worker - step) % self._workers for step in range(1, self._copies))
        held = [] if self._at_once else [piece for piece in before if piece < len(self._blocks)]
        return [piece for piece in held if piece not in self._answers]

    def result(self) -> tuple[Array, Array]:
        ys = batches.joined([self._answers[piece] for piece in range(len(self._blocks))])
        return ys, np.zeros(len(ys), bool)


class CodewordsCollector(_MapCollector):
    """As many codewords as the workers have room for. The last input is repeated to fill them."""

    def __init__(self, xs: Array, workers: int, code: MapCode, deadline: float | None) -> None:
        self._start = time.monotonic()
        self._code = code
        self._count = len(xs)
        self._deadline = deadline
        self._size = math.ceil(len(xs) / (workers // code.n * code.k))
        self._cost = workers * self._size / len(xs)
        blocks = math.ceil(len(xs) / self._size)
        self._blocks = [range(min(code.k, left)) for left in range(blocks, 0, -code.k)]
        rows = np.minimum(np.arange(len(self._blocks) * code.k * self._size), len(xs) - 1)
        codewords = xs[rows.reshape(-1, code.k, self._size)]
        self._queries = [query for each in codewords for query in code.encode(each)]
        self._answers: list[dict[int, Array]] = [{} for _ in codewords]

    def queries(self, worker: int) -> Queries:
        return Queries(dict(enumerate(self._queries[worker : worker + 1])), {}, True, self._cost)

    def add(self, worker: int, piece: int, value: Any) -> bool:
        codeword, query = divmod(worker, self._code.n)
        self._answers[codeword][query] = self._bare(value)
        return True

    def _missing(self, codeword: int) -> list[int]:
        plain = self._code.plain
        answers = self._answers[codeword]
        return [
            block for block in self._blocks[codeword] if not plain or plain[block] not in answers
        ]

    def enough(self, finished: int) -> bool:
        short = [answers for c, answers in enumerate(self._answers) if self._missing(c)]
        if not all(map(self._code.decodes, short)):
            return False
        if self.due == math.inf:
            usual = _PATIENCE * (time.monotonic() - self._start) + _LEAST_SECONDS
            self.due = self._start + (usual if self._deadline is None else self._deadline)
        return self._code.exact or not short

    def result(self) -> tuple[Array, Array]:
        outputs = []
        decoded = []
        for codeword, answers in enumerate(self._answers):
            missing = self._missing(codeword)
            found = {}
            if missing:
                found = dict(zip(missing, self._code.decode(answers, missing), strict=True))
            for block in self._blocks[codeword]:
                outputs.append(found[block] if block in found else answers[self._code.plain[block]])
                decoded.append(block in found)
        first = self._answers[0][min(self._answers[0])]
        own = [block for block, guessed in zip(outputs, decoded, strict=True) if not guessed]
        dtype = np.result_type(*{block.dtype for block in (first, *own)})  # not decoding's
        if dtype.kind not in "fcO":
            dtype = np.dtype(float)
        if any(block.dtype.kind == "c" for block in outputs):
            dtype = np.promote_types(dtype, np.complex64)
        ys = np.concatenate(outputs, dtype=dtype, casting="unsafe")
        return ys[: self._count], np.repeat(decoded, self._size)[: self._count]
