"""What a round is for, and the errors that it can end in on every rank."""

import pickle
import traceback
from collections.abc import Callable, Hashable
from typing import Any, NamedTuple

import numpy as np

from codedla._errors import CodedlaError, RemoteTraceback, WorkerError
from codedla.pools.work import Block, Collector


class MismatchError(CodedlaError, ValueError):
    """The ranks of a team did not make the same call."""


class Signature(NamedTuple):
    """Of a user's call. It travels as a plain tuple."""

    what: str
    crew: int  # named after the round in which it first stored anything
    shape: tuple[int, ...] | None  # of the first argument, if that is an array
    dtype: str
    digest: int

    def __str__(self) -> str:
        of = (
            ""
            if self.shape is None
            else f" with shape {self.shape} and dtype {np.dtype(self.dtype)}"
        )
        return self.what + of


class Call(NamedTuple):
    """One rank's view of a round."""

    signature: tuple[Any, ...]
    block: Block | None  # None if this rank has no part in the work
    request: Any
    new: Callable[[], Collector]
    finish: Callable[[Any], Any]
    excluded: set[int]
    counted: bool  # it is no part of a set-up
    adds: bool = False  # the ranks may add up the pieces among themselves
    kind: Hashable = None  # calls of one kind may share a collector; see `Crew.repeat`
    pace: float | None = None


class Terms(NamedTuple):
    """What the ranks have agreed on for a round, before it begins."""

    number: int
    chair: int
    spare: int
    late: tuple[int, ...]
    widths: tuple[int, ...]
    next_spare: int
    overflowing: tuple[int, ...]  # this rank's own: those that it would have skip steps


def mismatch(ranks: tuple[int, int], signatures: tuple[Any, Any]) -> MismatchError:
    (first, one), (second, other) = sorted(
        zip(ranks, map(Signature._make, signatures), strict=True)
    )
    who = f"ranks {first} and {second}"
    if one.what != other.what:
        cause = f"made different calls: {one}, and {other}"
    elif one.crew != other.crew:
        cause = f"called different objects for {one.what}"
    elif str(one) != str(other):
        cause = f"passed different arrays: {one}, and {other}"
    else:
        cause = f"passed different values for {one}"
    return MismatchError(f"{who} {cause}. All ranks of a team must make the same calls, in order")


def raised_by(rank: int, host: str, error: BaseException, verb: str = "raised") -> WorkerError:
    summary = traceback.format_exception_only(error)[-1].strip()
    text = "".join(traceback.format_exception(error))
    return WorkerError(f"rank {rank} (on {host}) {verb} {summary}", rank, rank, host, text)


def seal(error: BaseException) -> bytes:
    return pickle.dumps(error)


def unseal(data: bytes | memoryview) -> BaseException:
    error: BaseException = pickle.loads(data)
    if isinstance(error, WorkerError) and error.traceback:
        error.__cause__ = RemoteTraceback(f"\n{error.traceback.rstrip()}")
    return error


def departure(name: str, error: bytes, signature: tuple[Any, ...]) -> BaseException:
    """Return what to raise in a round that a rank will never take part in."""
    if error:
        return unseal(error)
    return MismatchError(
        f"{name} closed the team, while this rank went on to {Signature(*signature)}. "
        "All ranks of a team must make the same calls, in order"
    )
