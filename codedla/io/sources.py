"""Input files: which format each is in, going by its content, and errors that name it."""

import bz2
import contextlib
import gzip
import io
import lzma
import mmap
import os
import re
import zipfile
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from typing import IO, Any, NamedTuple, TypeAlias

from codedla.io import limits

Content: TypeAlias = bytes | mmap.mmap

_CHUNK = 2**24
_PACKED: dict[bytes, Any] = {b"\x1f\x8b": gzip.open, b"BZh": bz2.open, b"\xfd7zXZ": lzma.open}
_BINARY = {
    "npy": rb"\x93NUMPY",
    "npz": rb"PK[\x03\x05]",
    "hdf5": rb"(?s)(?:.{512}|.{1024}|.{2048})?\x89HDF\r\n",
    "mat": rb"(?s)MATLAB.{120}(?:IM|MI)",
    "parquet": rb"PAR1\x15",
    "petsc": rb"(?:\0{4})?\0\x12\x7b[\x4e\x50\x52]",
    "pickle": rb"\x80[\x02-\x05]",
}
_TEXT = {
    "mtx": rb"(?is)\s*%%?matrixmarket|.{0,4096}%%matrixmarket",  # a damaged one is no table
    "hb": rb"(?i).*\n[ \d]+\r?\n[rcpi][suhzr][ae] {3,}\d+ +\d+ +\d+",
    "libsvm": (
        rb"(?:[ \t]*#.*\n|[-+.\de \t\r]*\n)*"  # comments, and rows of zeros
        rb"[ \t]*[-+.,\deE]+[ \t]+(?:\d+|qid):[^\s:]+(?!\S)"
    ),
}
_DAMAGE = (
    ValueError,
    EOFError,
    KeyError,
    OverflowError,
    MemoryError,
    OSError,
    zipfile.BadZipFile,
    zlib.error,
    lzma.LZMAError,
)


class TextOptions(NamedTuple):
    """What a user may say about text tables. None leaves it to the file."""

    decimal: str | None = None
    header: bool | None = None
    encoding: str | None = None


@dataclass(frozen=True)
class Source:
    """A file, and perhaps the name of one array or column in it."""

    path: str
    member: str | None = None

    @classmethod
    def of(cls, given: str | os.PathLike[str]) -> "Source":
        """Take ``FILE`` or ``FILE:NAME``."""
        text = os.fspath(given)
        if not os.path.exists(text):
            for colon in re.finditer(":", text):
                if os.path.isfile(text[: colon.start()]):
                    return cls(text[: colon.start()], text[colon.end() :])
        return cls(text)

    def open(self) -> IO[bytes]:
        """Open it, and decompress it if need be."""
        with open(self.path, "rb") as file:
            if not file.seekable():
                raise ValueError("it is a pipe; save its content in a file")
            magic = file.read(6)
        opener = next((each for start, each in _PACKED.items() if magic.startswith(start)), open)
        return opener(self.path, "rb")

    def content(self) -> Content:
        """Return all its bytes, mapped unless they are compressed."""
        with self.open() as file:
            if isinstance(file, io.BufferedReader):
                return mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
        return self.read()

    def read(self) -> bytes:
        """Return all its bytes, unless they unpack to more than memory holds."""
        with self.open() as file, io.BytesIO() as content:
            while content.write(file.read(_CHUNK)):
                limits.check_bytes(content.tell(), "more text than fits")
            return content.getvalue()

    def kind(self) -> str:
        with self.open() as file:
            start = file.read(2**16)
            packed = isinstance(file, gzip.GzipFile | bz2.BZ2File | lzma.LZMAFile)
        if not start:
            raise ValueError("it is empty")
        for name, pattern in _BINARY.items():
            if re.match(pattern, start):
                if name == "pickle":
                    raise ValueError("it is a pickle, and loading one can run any code")
                if packed and name != "petsc":
                    raise ValueError(f"it is a compressed {name} file; unpack it first")
                return name
        start = start.removeprefix(b"\xef\xbb\xbf")
        return next((name for name, pattern in _TEXT.items() if re.match(pattern, start)), "text")

    @contextlib.contextmanager
    def reading(self) -> Iterator[None]:
        """Make errors name the file."""
        try:
            yield
        except _DAMAGE as error:
            if isinstance(error, OSError) and error.filename:
                raise
            cause = "it does not fit in memory" if isinstance(error, MemoryError) else error
            raise ValueError(f"cannot read {self.path}: {cause}") from error
