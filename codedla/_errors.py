"""The exceptions that codedla raises, beside ValueError and TypeError for bad arguments."""

from collections.abc import Iterable


class CodedlaError(Exception):
    """The base of codedla's own errors."""


class WorkerError(CodedlaError):
    """A worker raised an exception, or so many died that no answer is possible.

    Attributes
    ----------
    worker, rank : int
        The worker's number from 0, and its rank in the communicator (one more).
    host : str
        Where it ran.
    traceback : str
        The remote traceback; empty if the worker died.
    """

    def __init__(
        self, message: str, worker: int = -1, rank: int = -1, host: str = "", traceback: str = ""
    ) -> None:
        super().__init__(message)
        self.worker, self.rank, self.host, self.traceback = worker, rank, host, traceback


class RoundTimeout(CodedlaError):
    """A round or a set-up outlasted the pool's ``timeout``.

    Attributes
    ----------
    workers : list of int
        The workers that were still awaited, numbered from 0.
    """

    def __init__(self, message: str, workers: Iterable[int] = ()) -> None:
        super().__init__(message)
        self.workers = list(workers)


class DecodeError(CodedlaError):
    """The blocks at hand do not give the data to the promised accuracy."""


class RemoteTraceback(Exception):
    """Shows a worker's traceback as the cause of an exception on the root."""
