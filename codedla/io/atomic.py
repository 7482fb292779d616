"""Files that appear whole or not at all."""

import contextlib
import glob
import io
import os
import secrets
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any, BinaryIO


def check_writable(path: Path) -> None:
    """Refuse now, before any work, what `replacing` would fail on."""
    target = path.resolve()
    if target.exists() and not target.is_file():
        raise ValueError(f"cannot write {path}: it is not a regular file")
    if not target.parent.is_dir():
        raise ValueError(f"cannot write {path}: the folder {target.parent} does not exist")
    try:  # permissions tell nothing of quotas, or of what a file server allows
        tempfile.TemporaryFile(dir=target.parent).close()
    except OSError as error:
        raise ValueError(
            f"cannot write {path}: no file can be made in {target.parent} ({error.strerror})"
        ) from error


def remove_leftovers(path: Path) -> None:
    """Remove what `replacing` left beside ``path`` when its process was killed."""
    target = path.resolve()
    for partial in target.parent.glob(f".{glob.escape(target.name[:100])}.{'?' * 8}.partial"):
        partial.unlink(missing_ok=True)


@contextlib.contextmanager
def _naming(path: Path) -> Iterator[None]:
    """Make errors name the file that was asked for, not its temporary one."""
    try:
        yield
    except OSError as error:
        cause = f"cannot write it: {error.strerror or error}"
        raise OSError(error.errno, cause, str(path)) from error


class _Partial(io.FileIO):
    """A new file that remembers a failed write, since its writer may not pass the error on."""

    def __init__(self, partial: Path, path: Path) -> None:
        self._path = path
        self._failure: OSError | None = None
        with _naming(path):
            super().__init__(partial, "xb")

    def fileno(self) -> int:
        """Given the descriptor, NumPy writes through C's buffer and loses its last error."""
        raise io.UnsupportedOperation("fileno")

    def write(self, data: Any) -> int:
        try:
            with _naming(self._path):
                return super().write(data)
        except OSError as error:
            self._failure = error
            raise

    def finish(self) -> None:
        if self._failure is not None:
            raise self._failure
        with _naming(self._path):
            os.fsync(super().fileno())
            self.close()


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """Yield a file that takes the place of ``path`` once it is complete and on disk."""
    check_writable(path)
    target = path.resolve()
    partial = target.with_name(f".{target.name[:100]}.{secrets.token_hex(4)}.partial")
    try:
        with _Partial(partial, path) as raw:
            file = io.BufferedWriter(raw)
            yield file
            file.flush()
            raw.finish()
        with _naming(path):
            if target.exists():
                shutil.copymode(target, partial)
            partial.replace(target)
    finally:
        partial.unlink(missing_ok=True)
