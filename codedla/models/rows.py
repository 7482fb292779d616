"""All the rows of a problem, wherever they are: here, or loaded by the workers.

Everything that a fit learns of its data, it learns by running a task on each part.
"""

import contextlib
import pickle
import reprlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Any, NamedTuple, TypeVar

import numpy as np

from codedla import _checks
from codedla._checks import Array
from codedla.codes.gradient import copies
from codedla.codes.gradient.code import cut
from codedla.drivers.sum import summands
from codedla.drivers.sum.driver import CodedSum
from codedla.models import parts
from codedla.models.backend import Backend
from codedla.models.parts import Part
from codedla.models.sums import Problem, Sums

T = TypeVar("T")
_WORD = 4  # bytes in an integer that any exact code adds up without a second round
_MOST_WORDS = 2**15  # in a round, since every worker replies with them all


class Rows(ABC):
    @abstractmethod
    def total(self, task: Callable[[Part], T]) -> T:
        """Return the sum of a task's results, which are arrays or tuples of them."""

    @abstractmethod
    def gather(self, task: Callable[[Part], T]) -> list[T]:
        """Return a task's result for each part. They must be small."""

    @contextlib.contextmanager
    def sums(self, problem: Problem) -> Iterator[Sums]:
        """Yield `Problem.sums` over all rows, as a function of the points."""
        yield lambda points: self.total(partial(problem.sums, points))


class HeldRows(Rows):
    def __init__(self, held: list[Part]) -> None:
        self._held = held

    def total(self, task: Callable[[Part], Any]) -> Any:
        total = None
        for part in self._held:
            total = summands.add(total, summands.of(task(part)))
        return total

    def gather(self, task: Callable[[Part], T]) -> list[T]:
        return list(map(task, self._held))


class SentRows(HeldRows):
    """Rows that are held here, and sent to the workers for the solver's sums."""

    def __init__(self, whole: Part, backend: Backend) -> None:
        super().__init__([whole])
        self._backend = backend

    def sums(self, problem: Problem) -> Any:
        return self._backend.sums(problem, self._held[0])


class _Group(NamedTuple):
    """Parts that a coded sum takes for one, since each of those costs a whole message."""

    number: int
    held: HeldRows
    loaded: list[Part]  # so that the sum notices if load gives other data another time
    fault: str | None


class LoadedRows(Rows):
    def __init__(self, coded: CodedSum, groups: int) -> None:
        self._coded = coded
        self._groups = groups
        for fault in self._from_groups(_fault):
            if fault is not None:
                raise ValueError(fault)

    def total(self, task: Callable[[Part], T]) -> T:
        return self._coded(partial(_total, task))

    def gather(self, task: Callable[[Part], T]) -> list[T]:
        return [each for group in self._from_groups(partial(_gather, task)) for each in group]

    def _from_groups(self, task: Callable[[_Group], T]) -> list[T]:
        """Gather by a sum, in which each group fills its own stretch of an array of zeros."""
        edges = np.cumsum(self._coded(partial(_length, task, self._groups)))
        found: list[T] = []
        while (first := len(found)) < self._groups:
            fitting = np.searchsorted(edges[first + 2 :], edges[first] + _MOST_WORDS)
            marks = edges[first : first + 2 + fitting] - edges[first]
            words = self._coded(partial(_stretch, task, first, marks)).astype(np.uint32)
            found += [pickle.loads(each.data) for each in np.split(words, marks[1:-1])]
        return found


@contextlib.contextmanager
def loading(
    backend: Backend, given: Iterable[Any], load: Callable[[Any], Any], categorical: bool
) -> Iterator[Rows]:
    """Yield the rows of ``load(part)`` for all parts. With a pool, only the workers load them."""
    _checks.function("load", load)
    numbered = list(enumerate(_checks.listed("parts", given)))
    load_group = partial(_load, load, categorical)
    if backend.pool is None:
        group = load_group((0, numbered))
        if group.fault is not None:
            raise ValueError(group.fault)
        yield group.held
        return
    if backend.route != "sums" or not backend.exact:
        raise ValueError(
            "parts that the workers load need route='sums' and an exact gradient code, such as "
            f"'repetition'; not route={backend.route!r} with code={backend.code!r}"
        )
    runs = cut(range(len(numbered)), min(len(numbered), backend.workers * copies.MOST_OWN))
    groups = list(enumerate(numbered[run.start : run.stop] for run in runs))
    with CodedSum(backend.pool, _run, groups, load=load_group, **backend.options) as coded:
        yield LoadedRows(coded, len(groups))


def _load(load: Callable[[Any], Any], categorical: bool, group: tuple[int, Any]) -> _Group:
    """Bad data is reported to the caller as such. An error in load itself is the worker's."""
    place, numbered = group
    unchanged = _checks.Unchanged("load")
    found = []
    for number, name in numbered:
        given = unchanged.add(load(name))
        try:
            found.append(parts.loaded(given, categorical)._replace(number=number))
        except (TypeError, ValueError) as error:
            shown = reprlib.Repr()
            shown.maxstring = shown.maxother = 200
            return _Group(place, HeldRows([]), [], f"part {number} ({shown.repr(name)}): {error}")
    unchanged.check()
    return _Group(place, HeldRows(found), found, None)


def _run(task: Callable[[_Group], T], group: _Group) -> T:
    return task(group)


def _fault(group: _Group) -> str | None:
    return group.fault


def _total(task: Callable[[Part], T], group: _Group) -> T:
    return group.held.total(task)


def _gather(task: Callable[[Part], T], group: _Group) -> list[T]:
    return group.held.gather(task)


def _words(value: Any) -> Array:
    data = pickle.dumps(value)
    return np.frombuffer(data + bytes(-len(data) % _WORD), np.uint32)


def _length(task: Callable[[_Group], Any], groups: int, group: _Group) -> Array:
    lengths = np.zeros(groups + 1, np.int64)
    lengths[group.number + 1] = len(_words(task(group)))
    return lengths


def _stretch(task: Callable[[_Group], Any], first: int, marks: Array, group: _Group) -> Array:
    words = np.zeros(marks[-1], np.int64)
    if 0 <= (place := group.number - first) < len(marks) - 1:
        words[marks[place] : marks[place + 1]] = _words(task(group))
    return words
