"""joblib's batches as an `Executor`'s tasks. Importing this module needs joblib."""

from collections.abc import Callable
from concurrent.futures import Future
from typing import Any

from joblib.parallel import AutoBatchingMixin, ParallelBackendBase

from codedla.drivers.tasks.driver import Executor
from codedla.pools.pool import Pool


class Backend(AutoBatchingMixin, ParallelBackendBase):
    supports_retrieve_callback = True
    default_n_jobs = -1  # whoever names a pool means to use it

    def __init__(self, pool: Pool | None = None, backups: bool = True, **options: Any) -> None:
        if pool is None:
            raise TypeError(
                'the joblib backend needs a pool: use parallel_config(backend="codedla", pool=pool)'
            )
        super().__init__(**options)
        self._pool = pool
        self._executor = Executor(pool, backups=backups)
        self._unfinished: set[Future[Any]] = set()

    def effective_n_jobs(self, n_jobs: int | None) -> int:
        """Return at least 2 unless asked for 1, for which joblib runs the tasks on the root."""
        if n_jobs == 0:
            raise ValueError("n_jobs == 0 in Parallel has no meaning")
        if n_jobs is not None and n_jobs > 0:
            return n_jobs
        return max(self._pool.workers + 1 + (n_jobs or -1), 2)

    def submit(
        self, func: Callable[[], Any], callback: Callable[[Future[Any]], None] | None = None
    ) -> Future[Any]:
        future = self._executor.submit(func)
        self._unfinished.add(future)
        future.add_done_callback(self._unfinished.discard)
        if callback is not None:
            future.add_done_callback(callback)
        return future

    apply_async = submit  # its name before joblib 1.5

    def retrieve_result_callback(self, out: Future[Any]) -> Any:
        return out.result()

    def terminate(self) -> None:
        self.reset_batch_stats()

    def abort_everything(self, ensure_ready: bool = True) -> None:
        for future in list(self._unfinished):
            future.cancel()
