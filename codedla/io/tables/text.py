"""CSV and other text tables. Cells stay text until a column is asked for."""

import array
import codecs
import io
import itertools
import re
from collections.abc import Container, Iterator
from functools import cached_property

import numpy as np

from codedla._checks import Array
from codedla.io.sources import Source, TextOptions
from codedla.io.tables import dialect, numerals
from codedla.io.tables.numerals import JOINT
from codedla.io.tables.table import INFINITE, MISSING, TEXT, Labels, Table, number_label

_SAMPLE_LINES, _SAMPLE_CHARACTERS = 200, 2**18
_CHUNK_CELLS = 2**16
_UNREADABLE = re.compile("[\0\udc80-\udcff]")


def read(source: Source, options: TextOptions) -> "TextTable":
    with source.open() as file:
        wide = file.read(2) in (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)
        file.seek(0)
        encoding = options.encoding or ("utf-16" if wide else "utf-8-sig")
        try:
            text = io.TextIOWrapper(file, encoding, "surrogateescape", newline="")
        except LookupError:
            raise ValueError(f"there is no text encoding {encoding!r}") from None
        with text:
            return TextTable(source.path, _lines(text), options)


def _lines(text: io.TextIOWrapper) -> Iterator[str]:
    for number, line in enumerate(text, 1):
        if ("\0" in line or not line.isascii()) and _UNREADABLE.search(line):
            raise ValueError(
                f"line {number} is not {text.encoding.removesuffix('-sig').upper()} text, and it "
                "is in no known binary format; if it is text, pass --encoding, such as cp1252"
            )
        yield line


class TextTable(Table):
    def __init__(self, path: str, lines: Iterator[str], options: TextOptions) -> None:
        sample, size = [], 0
        for line in lines:
            sample.append(line)
            size += len(line)
            if len(sample) >= (_SAMPLE_LINES if size < _SAMPLE_CHARACTERS else 16):
                break
        if not sample:
            raise ValueError("it is empty")
        self._decimal, self._delimiter = options.decimal, dialect.delimiter(sample, options)
        if re.match(r'(?i)"?sep=', sample[0]):
            sample[0] = "\n"
        layout = dialect.layout(
            dialect.filled(sample, self._delimiter), self._delimiter, options.header
        )
        self._lines = array.array("q")
        self._chunks: list[list[str]] = [[] for _ in range(layout.width)]
        empty = self._collect(
            dialect.split(itertools.chain(sample, lines), self._delimiter, layout.first), layout
        )
        # A delimiter at the end of each line, or a spreadsheet's margin, makes no column.
        kept = [
            column
            for column, chunks in enumerate(self._chunks)
            if (layout.names and layout.names[column]) or any(c.strip(JOINT) for c in chunks)
        ]
        self._chunks = [self._chunks[column] for column in kept]
        names = None if layout.names is None else [layout.names[column] for column in kept]
        super().__init__(path, len(self._lines), len(kept), names)
        if layout.titles:
            listed = ", ".join(map(str, layout.titles))
            self.notes.append(f"{path}: left out the title in line {listed}")
        if names and len(names) == 1 and not names[0].isidentifier():  # or a damaged number?
            self.notes.append(f"{path}: took {names[0]!r} as the column's name")
        if empty:
            self.notes.append(f"{path}: left out {empty} empty row{'s' * (empty > 1)}")

    def _collect(self, rows: Iterator[dialect.Row], layout: dialect.Layout) -> int:
        """Keep the cells, and return the number of empty rows among them."""
        width, empty, among = layout.width, 0, 0
        batch: list[list[str]] = []
        for line, cells in rows:
            if not (cells and (cells[0].strip() or "".join(cells).strip())):
                empty += 1
                continue
            if len(cells) < width or (len(cells) > width and "".join(cells[width:]).strip()):
                raise ValueError(f"line {line} has {len(cells)} fields, but others have {width}")
            among = empty
            self._lines.append(line)
            batch.append(cells[:width] if len(cells) > width else cells)
            if len(batch) * width >= _CHUNK_CELLS and len(batch) >= 64:
                self._keep(batch)
        self._keep(batch)
        return among

    def _keep(self, batch: list[list[str]]) -> None:
        for chunks, cells in zip(self._chunks, zip(*batch, strict=True), strict=False):
            chunks.append(JOINT.join(map(str.strip, cells)))
        batch.clear()

    def place(self, row: int) -> str:
        return f"line {self._lines[row]}"

    def _cells(self, column: int) -> Iterator[str]:
        return itertools.chain.from_iterable(c.split(JOINT) for c in self._chunks[column])

    @cached_property
    def _marks(self) -> set[str]:
        return numerals.proven_marks(list(itertools.chain(*self._chunks)))

    def _mark(self, column: int) -> str:
        """Return a column's decimal mark: as told, as the column shows, or as the file does."""
        chunks = self._chunks[column]
        if self._decimal:
            return self._decimal
        if not any("," in chunk or "." in chunk for chunk in chunks):
            return "."
        if own := numerals.proven_marks(chunks):
            return max(own)  # of both, the point; then the first comma is reported
        if len(self._marks) == 1:
            return max(self._marks)
        for row, cell in enumerate(self._cells(column)):
            if numerals.DOUBTFUL.fullmatch(cell) and ("," in cell or self._delimiter == ";"):
                cause = f"{cell!r} may have a decimal mark or thousands; pass --decimal . or ,"
                raise self.fault(row, column, cause)
        return "."

    def numbers(self, column: int) -> Array:
        mark, parsed = self._mark(column), []
        for chunk in self._chunks[column]:
            if (values := numerals.parse(chunk, mark)) is None:
                raise self._first_fault(column, mark)
            parsed.append(values)
        return self.finite(np.concatenate(parsed), column)

    def measurements(self, column: int) -> Array:
        mark, parsed = self._mark(column), []
        for chunk in self._chunks[column]:
            values = numerals.parse(chunk, mark)
            if values is None:
                cells = chunk.lower().split(JOINT)
                odd = {**dict.fromkeys(numerals.MISSING, np.nan), "inf": np.inf, "infinity": np.inf}
                values = numerals.parse(JOINT.join("0" if c in odd else c for c in cells), mark)
                if values is None:
                    raise self._first_fault(column, mark, odd)
                values = values + [odd.get(cell, 0.0) for cell in cells]
            parsed.append(values)
        return np.concatenate(parsed)

    def _first_fault(self, column: int, mark: str, allowed: Container[str] = ()) -> ValueError:
        cells = (each for each in enumerate(self._cells(column)) if each[1].lower() not in allowed)
        first = next(self._cells(column)).lower() in ("true", "false")
        row, cell = next(
            (row, cell)
            for row, cell in cells
            if not (
                cell.lower() in ("true", "false")
                if first
                else numerals.NUMBER[mark].fullmatch(cell)
            )
        )
        if cell.lower() in numerals.MISSING:
            return self.fault(row, column, MISSING)
        if cell.lower().lstrip("+-") in ("inf", "infinity"):
            return self.fault(row, column, INFINITE)
        if numerals.is_number(cell):
            return self.fault(row, column, f"{cell!r} does not fit the decimal mark {mark!r}")
        return self.fault(row, column, f"{cell[:60]!r} is {TEXT}")

    def labels(self, column: int) -> Labels:
        seen: dict[str, int] = {}
        codes = np.fromiter((seen.setdefault(c, len(seen)) for c in self._cells(column)), np.int64)
        gaps = [text for text in seen if text.lower() in numerals.MISSING]
        numeric = sum(map(numerals.is_number, seen))
        # Among words, NA may be a name. Among numbers it is a gap.
        if "" in seen or (gaps and numeric and numeric + len(gaps) == len(seen)):
            gap = seen["" if "" in seen else gaps[0]]
            raise self.fault(int(np.argmax(codes == gap)), column, MISSING)
        mark = self._mark(column) if numeric == len(seen) else self._decimal or "."
        numbers = [
            number_label(numerals.plain(text, mark))
            if numerals.NUMBER[mark].fullmatch(text) and not re.match(r"0\d", text)
            else None
            for text in seen
        ]
        return Labels(list(seen), codes, numbers)
