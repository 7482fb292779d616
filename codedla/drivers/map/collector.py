"""One round of a coded map: what each worker is asked, and when the answers are enough."""

import math
import time
from typing import Any, NamedTuple

import numpy as np

from codedla import _checks
from codedla._checks import Array
from codedla.codes.nonlinear.code import MapCode
from codedla.drivers.map.batch import Batch, Form, joined
from codedla.drivers.map.worker import Answer, Queries
from codedla.pools.work import Collector

# Before it approximates, a call waits so many times as long as it has taken, and this much more.
_PATIENCE = 2.0
_LEAST_SECONDS = 0.05


class Result(NamedTuple):
    ys: Batch
    reconstructed: Array
    confidence: Array

    @classmethod
    def true(cls, ys: Batch) -> "Result":
        return cls(ys, np.zeros(len(ys), bool), np.ones(len(ys)))

    def rows(self, index: slice) -> "Result":
        flags = self.reconstructed[index].copy()
        return Result(self.ys.rows(index), flags, self.confidence[index].copy())


def _check_labels(answers: list[Answer]) -> None:
    labelled = [answer.labels for answer in answers if answer.labels]
    for labels in labelled[1:]:
        _checks.common_labels("func's results for two inputs", labelled[0], labels)


def _cuts(counts: list[int], workers: int) -> list[int]:
    """Return how many blocks to cut each batch into, so that the largest is smallest."""
    cuts = [1] * len(counts)
    for _ in range(min(sum(counts), workers) - len(counts)):
        cuts[max(range(len(counts)), key=lambda each: counts[each] / cuts[each])] += 1
    return cuts


class CopiesCollector(Collector):
    """Plain inputs, each on ``copies`` workers. With workers to spare, all copies start at once.

    It takes a batch for each worker at most. They may differ in form.
    """

    def __init__(self, batches: list[Batch], workers: int, copies: int) -> None:
        counts = list(map(len, batches))
        self._at_once = sum(counts) * copies <= workers
        self._workers = workers
        self._copies = copies
        self._blocks: list[Batch] = []
        self._pieces: list[range] = []  # by batch
        for xs, cuts in zip(batches, _cuts(counts, workers), strict=True):
            self._pieces.append(range(len(self._blocks), len(self._blocks) + cuts))
            self._blocks += map(xs.rows, np.array_split(np.arange(len(xs)), cuts))
        self._answers: dict[int, Answer] = {}

    def queries(self, worker: int) -> Queries:
        blocks = self._blocks
        cost = self._workers / len(self._blocks)
        starters = len(blocks) * self._copies if self._at_once else len(blocks)
        own = [worker % len(blocks)] if worker < starters else []
        extra = {piece: blocks[piece] for piece in self.wanted(worker)}
        return Queries({piece: blocks[piece] for piece in own}, extra, None, cost)

    def add(self, worker: int, piece: int, value: Any) -> bool:
        if piece in self._answers:
            return False
        self._answers[piece] = value
        return True

    def enough(self, finished: int) -> bool:
        return len(self._answers) == len(self._blocks)

    def wanted(self, worker: int) -> list[int]:
        before = ((worker - step) % self._workers for step in range(1, self._copies))
        held = [] if self._at_once else [piece for piece in before if piece < len(self._blocks)]
        return [piece for piece in held if piece not in self._answers]

    def results(self) -> list[Result]:
        found = []
        for pieces in self._pieces:
            answers = [self._answers[piece] for piece in pieces]
            _check_labels(answers)
            found.append(Result.true(joined([answer.ys for answer in answers])))
        return found


class CodewordsCollector(Collector):
    """As many codewords as the workers have room for. The last input is repeated to fill them."""

    def __init__(
        self, xs: Array, form: Form, workers: int, code: MapCode, deadline: float | None
    ) -> None:
        self._start = time.monotonic()
        self._form = form
        self._code = code
        self._count = len(xs)
        self._deadline = deadline
        self._size = math.ceil(len(xs) / (workers // code.n * code.k))
        self._cost = workers * self._size / len(xs)
        blocks = math.ceil(len(xs) / self._size)
        self._blocks = [range(min(code.k, left)) for left in range(blocks, 0, -code.k)]
        rows = np.minimum(np.arange(len(self._blocks) * code.k * self._size), len(xs) - 1)
        self._inputs = xs[rows.reshape(-1, code.k, self._size)]  # by codeword
        self._queries = [query for each in self._inputs for query in code.encode(each)]
        self._answers: list[dict[int, Array]] = [{} for _ in self._inputs]
        self._heard: list[Answer] = []

    def queries(self, worker: int) -> Queries:
        own = dict(enumerate(self._queries[worker : worker + 1]))
        return Queries(own, {}, self._form, self._cost)

    def add(self, worker: int, piece: int, value: Any) -> bool:
        codeword, query = divmod(worker, self._code.n)
        self._answers[codeword][query] = value.ys
        self._heard.append(value)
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

    def result(self, known: Form | None) -> Result:
        """``known`` is the form of func's results, in case that only parity has answered."""
        _check_labels(self._heard)
        forms = [answer.packed for answer in self._heard if answer.packed is not None]
        if len({(form.nesting, form.shapes) for form in forms}) > 1:
            raise ValueError("func's results for two inputs differ in their keys or their shapes")
        outputs = []
        decoded = []
        confidence = np.ones((sum(map(len, self._blocks)), self._size))
        for codeword, answers in enumerate(self._answers):
            found = {}
            if missing := self._missing(codeword):
                guesses, sure = self._code.reconstruct(answers, missing, self._inputs[codeword])
                found = dict(zip(missing, guesses, strict=True))
                confidence[codeword * self._code.k + np.array(missing)] = sure
            for block in self._blocks[codeword]:
                outputs.append(found[block] if block in found else answers[self._code.plain[block]])
                decoded.append(block in found)
        ys = np.concatenate(outputs, dtype=self._dtype(outputs, decoded), casting="unsafe")
        form = _widest(forms) if forms else known
        rows = slice(self._count)
        batch = Batch(None, [ys[rows]]) if form is None else form.unpack(ys[rows])
        return Result(batch, np.repeat(decoded, self._size)[rows], confidence.ravel()[rows])

    def _dtype(self, outputs: list[Array], decoded: list[bool]) -> np.dtype[Any]:
        first = self._answers[0][min(self._answers[0])]
        own = [block for block, guessed in zip(outputs, decoded, strict=True) if not guessed]
        dtype = np.result_type(*{block.dtype for block in (first, *own)})  # not decoding's
        if dtype.kind not in "fcO":
            dtype = np.dtype(float)
        if any(block.dtype.kind == "c" for block in outputs):
            dtype = np.promote_types(dtype, np.complex64)
        return dtype


def _widest(forms: list[Form]) -> Form:
    """An array is complex if any block of it is."""
    dtypes = zip(*{form.dtypes for form in forms}, strict=True)
    return forms[0]._replace(dtypes=tuple(np.result_type(*each) for each in dtypes))
