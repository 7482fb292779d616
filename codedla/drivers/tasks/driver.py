"""`Executor`: the standard library's futures, on a pool."""

import concurrent.futures
import itertools
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future
from functools import partial
from typing import Any, TypeVar

from codedla import _checks, _lazy
from codedla.drivers.tasks import worker
from codedla.pools import runtime
from codedla.pools.pool import Pool
from codedla.pools.wire.payloads import Sealed, seal, sealed_size
from codedla.pools.work import Errand

T = TypeVar("T")


class Executor(concurrent.futures.Executor):
    """Runs tasks on a pool's workers, and does not wait for one that is frozen or dead.

    A free worker takes the next task. When none is left, the tasks of workers that have stopped
    answering, or are known to be slow, run again elsewhere. The first result counts.

    Parameters
    ----------
    pool : pool
        From `run`, or a `LocalPool`. It stays open after `shutdown`, and its matrices and sums
        can be used while tasks run.
    backups : bool
        With False no task runs twice, which suits tasks with side effects. Then a frozen
        worker's task waits for it, and a dead worker's task fails with `WorkerError`.

    Examples
    --------
    >>> import codedla
    >>> with codedla.LocalPool(2) as pool, Executor(pool) as executor:
    ...     executor.submit(pow, 2, 10).result(), list(executor.map(len, ["a", "bc"]))
    (1024, [1, 2])
    """

    def __init__(self, pool: Pool, *, backups: bool = True) -> None:
        self._runtime = runtime.for_tasks(pool, "Executor")
        _checks.choice("backups", backups, [True, False])
        self._pool = pool  # which would close if nothing referred to it
        self._backups = backups
        self._unfinished: set[Future[Any]] = set()
        self._changed = threading.Condition()
        self._shut = False

    def submit(self, fn: Callable[..., T], /, *args: Any, **kwargs: Any) -> Future[T]:
        """Schedule ``fn(*args, **kwargs)``, and return its future.

        All three are pickled at once, but large arrays are not copied: leave those unchanged until
        the task is done. An exception goes to the future, with the remote traceback as its cause.
        """
        future: Future[T] = Future()
        try:
            function = fn if isinstance(fn, _Pickled) else _Pickled(fn)
            task = _Task(self, future, function, seal((args, kwargs)), self._backups)
        except Exception as error:
            self._check_open()
            future.set_exception(error)
            return future
        with self._changed:
            self._check_open()
            self._runtime.submit(task)
            self._unfinished.add(future)
        return future

    def map(
        self,
        fn: Callable[..., T],
        *iterables: Iterable[Any],
        timeout: float | None = None,
        chunksize: int = 1,
        **options: Any,
    ) -> Iterator[T]:
        """Like the built-in ``map``, but all calls are submitted at once.

        Parameters
        ----------
        fn : callable
            It is pickled once.
        *iterables
            The arguments, one iterable for each.
        timeout : float, optional
            The seconds from now after which a missing result raises ``TimeoutError``.
        chunksize : int
            How many calls make one task. Short tasks share messages without it.
        **options
            Those that this Python's ``Executor.map`` adds, such as ``buffersize``.
        """
        _checks.function("fn", fn)
        if _checks.integer("chunksize", chunksize, 1) == 1:
            return super().map(_Pickled(fn), *iterables, timeout=timeout, **options)
        calls = zip(*iterables, strict=False)
        chunks = iter(lambda: list(itertools.islice(calls, chunksize)), [])
        lists = super().map(_Pickled(partial(_call_each, fn)), chunks, timeout=timeout, **options)
        return (result for results in lists for result in results)

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        """Take no more tasks. Those that were submitted still run.

        Parameters
        ----------
        wait : bool
            Return only when they are all done.
        cancel_futures : bool
            Cancel those that no worker has been given.
        """
        with self._changed:
            self._shut = True
            unfinished = list(self._unfinished)
        if cancel_futures:
            for future in unfinished:
                future.cancel()
        if wait:
            with self._changed:
                for future in unfinished:
                    while future in self._unfinished and not future.cancelled():
                        self._changed.wait()

    def _check_open(self) -> None:
        if self._shut:
            raise RuntimeError("cannot schedule new futures after shutdown")

    def _forget(self, future: Future[Any]) -> None:
        with self._changed:
            self._unfinished.discard(future)
            self._changed.notify_all()


def register_joblib() -> None:
    """Let ``joblib.parallel_config(backend="codedla", pool=pool)`` run joblib's tasks on a pool.

    That also takes ``backups``, as `Executor` does. Within it, ``Parallel`` and scikit-learn use
    all the pool's workers, unless they are given ``n_jobs=1``. It needs joblib 1.3 or later.
    """
    joblib = _lazy.optional("joblib", "learn", "the joblib backend")
    from codedla.drivers.tasks.joblib_backend import Backend

    joblib.register_parallel_backend("codedla", Backend)


class _Task(Errand):
    def __init__(
        self,
        executor: Executor,
        future: Future[Any],
        function: "_Pickled",
        arguments: Sealed,
        backups: bool,
    ) -> None:
        self._forget = executor._forget  # noqa: SLF001
        self._future = future
        self.call = worker.run, function.sealed, arguments
        self.kind = function.name
        self.nbytes = sealed_size(function.sealed) + sealed_size(arguments)
        self.backups = backups

    def start(self) -> bool:
        if self._future.set_running_or_notify_cancel():
            return True
        self._forget(self._future)
        return False

    def finish(self, value: worker.Outcome) -> None:
        try:
            result = worker.result(value)
        except BaseException as error:
            self.fail(error.with_traceback(None))
        else:
            self._future.set_result(result)
            self._forget(self._future)

    def fail(self, error: BaseException) -> None:
        self._future.set_exception(error)
        self._forget(self._future)


class _Pickled:
    """A function, which many tasks may share."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function
        self.sealed = seal(function)
        while isinstance(function, partial):
            function = function.func
        self.name: str = getattr(function, "__qualname__", type(function).__qualname__)

    def __call__(self, *args: Any) -> Any:
        return self._function(*args)


def _call_each(function: Callable[..., T], calls: list[tuple[Any, ...]]) -> list[T]:
    return [function(*args) for args in calls]
