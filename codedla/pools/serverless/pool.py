"""A pool of stateless functions, on any platform that Lithops reaches."""

import contextlib
import copy
import logging
import os
import sys
import weakref
from collections.abc import Mapping
from typing import Any

from codedla import _checks, _lazy
from codedla._errors import CodedlaError
from codedla.pools import settings
from codedla.pools.pool import OwningPool
from codedla.pools.root.root import Root
from codedla.pools.serverless.link import ServerlessLink

_MOST_WORKERS = 100_000
_MONITORING_SECONDS = 0.1  # Lithops' own 2 would be most of a round


class ServerlessPool(OwningPool):
    """Serverless functions as workers, whose blocks lie in object storage. A context manager.

    It needs the ``serverless`` extra. A call that dies or times out is an erasure. Closing the pool
    deletes its objects.

    Parameters
    ----------
    workers : int
        How many functions a round calls.
    config : dict or path, optional
        Lithops' configuration, or a YAML file of it. By default Lithops looks for its own.
    timeout : float, optional
        The seconds that a round may take before `RoundTimeout`.
    """

    def __init__(
        self,
        workers: int,
        *,
        config: Mapping[str, Any] | str | os.PathLike[str] | None = None,
        timeout: float | None = None,
    ) -> None:
        workers = _checks.integer("workers", workers, 1, _MOST_WORKERS)
        checked = settings.check(workers, workers, timeout, None, None, None)
        with contextlib.ExitStack() as undo:
            try:
                self._link = ServerlessLink(undo.enter_context(_executor(config)))
            except (ImportError, TypeError, ValueError, FileNotFoundError):
                raise
            except Exception as error:  # Lithops raises plain ones
                raise CodedlaError(f"Lithops could not start: {error}") from error
            super().__init__(root := Root(self._link, checked))
            self._link.surroundings = lambda: root.briefings.current
            self._launch(workers)
            undo.pop_all()
        self._finalizer = weakref.finalize(self, _shut, os.getpid(), self._root, self._link)

    def _launch(self, workers: int) -> None:
        _checks.integer("workers", workers, 1, _MOST_WORKERS)
        self._link.launch(range(self._root.members.launched, workers))
        self._root.start(workers)


def _executor(config: Any) -> Any:
    lithops = _lazy.optional("lithops", "serverless", "ServerlessPool")
    if isinstance(config, str | os.PathLike):
        yaml = _lazy.optional("yaml", "serverless", "ServerlessPool")
        with open(config, "rb") as file:
            try:
                config = yaml.safe_load(file)
            except yaml.YAMLError as error:
                raise ValueError(f"cannot read {file.name}: {error}") from None
        if not isinstance(config, Mapping):
            raise ValueError(f"{file.name} is not a Lithops configuration: it has no sections")
    elif config is None:
        config = lithops.config.load_config(log=False)
    if not isinstance(config, Mapping):
        raise TypeError(f"config must be a dict or a path, not {type(config).__name__}")
    config = {name: copy.deepcopy(section or {}) for name, section in config.items()}
    # Lithops' cleaner is a detached process, which would still be at work after `close`.
    config.setdefault("lithops", {})["data_cleaner"] = False
    config["lithops"].setdefault("monitoring_interval", _MONITORING_SECONDS)
    config.setdefault("localhost", {}).setdefault("runtime", sys.executable)
    if not (logger := logging.getLogger("lithops")).handlers:
        logger.addHandler(logging.NullHandler())  # or it prints its warnings
    return lithops.FunctionExecutor(config=config, log_level=None)


def _shut(owner: int, root: Root, link: ServerlessLink) -> None:
    if os.getpid() == owner:
        try:
            root.stop()
        finally:
            link.close()
