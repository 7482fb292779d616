"""What users' code finds around it: the working folder, the module path and the environment.

Workers take only what has changed on the root since the pool opened. The rest may differ by rank
on purpose.
"""

import contextlib
import importlib
import os
import sys
import tempfile
from typing import Any, NamedTuple

from codedla.pools.hosts import THREAD_VARIABLES


class Changes(NamedTuple):
    folder: str | None  # None if it is the first one
    first_path: list[str]
    path: list[str]
    variables: dict[str, str | None]  # None if it was deleted


class Surroundings(NamedTuple):
    folder: str  # empty if it has been deleted
    path: list[str]
    variables: dict[Any, Any]

    @classmethod
    def now(cls) -> "Surroundings":
        return cls(_folder(), list(sys.path), dict(_variables()))

    def are_current(self) -> bool:
        return self == (_folder(), sys.path, _variables())

    def since(self, first: "Surroundings") -> Changes:
        variables = {}
        for key in self.variables.keys() | first.variables.keys():
            name, value = os.fsdecode(key), self.variables.get(key)
            if value != first.variables.get(key) and not _is_each_ranks_own(name):
                variables[name] = None if value is None else os.fsdecode(value)
        folder = None if self.folder == first.folder else self.folder
        return Changes(folder, first.path, self.path, variables)


class Borrowed:
    """A worker's own surroundings, with the root's changes over them until `give_back`."""

    def __init__(self) -> None:
        self._away = contextlib.ExitStack()  # leads back to its own folder
        self._own_path = list(sys.path)
        self._roots_path: list[str] | None = None
        self._own_variables: dict[str, str | None] = {}

    def take(self, changes: Changes) -> bool:
        """Return False if the folder is missing. An empty one stands in, with no wrong files."""
        self._take_variables(changes.variables)
        self._take_path(changes)
        importlib.invalidate_caches()
        self._away.close()
        return changes.folder is None or self._enter(changes.folder)

    def give_back(self) -> None:
        self._take_variables({})
        self._away.close()
        if self._roots_path is not None:
            sys.path[:] = self._own_path

    def _take_variables(self, variables: dict[str, str | None]) -> None:
        for name in variables:
            self._own_variables.setdefault(name, os.environ.get(name))
        for name, value in (self._own_variables | variables).items():
            if value is None:
                os.environ.pop(name, None)
            else:
                os.environ[name] = value
        self._own_variables = {name: self._own_variables[name] for name in variables}

    def _take_path(self, changes: Changes) -> None:
        before = changes.first_path if self._roots_path is None else self._roots_path
        if changes.path != before:
            roots = {*before, *changes.path}
            sys.path[:] = [*changes.path, *(entry for entry in sys.path if entry not in roots)]
            self._roots_path = changes.path

    def _enter(self, folder: str) -> bool:
        self._away.callback(_try_folder, _folder())
        if _try_folder(folder):
            return True
        with contextlib.suppress(OSError):
            empty = tempfile.TemporaryDirectory(prefix="codedla-", ignore_cleanup_errors=True)
            os.chdir(self._away.enter_context(empty))
            os.chmod(empty.name, 0o500)  # what was written there would be lost
        return False


def _try_folder(folder: str) -> bool:
    try:
        os.chdir(folder)
    except OSError:
        return False
    return True


def _folder() -> str:
    try:
        return os.getcwd()
    except OSError:
        return ""


def _variables() -> Any:
    return getattr(os.environ, "_data", os.environ)  # undecoded, they compare in a microsecond


def _is_each_ranks_own(name: str) -> bool:
    return name in THREAD_VARIABLES or name.endswith("_VISIBLE_DEVICES")
