"""CSV and other text tables. Cells stay text until a column is asked for."""

import codecs
import re
from functools import cached_property

import numpy as np
import pyarrow
import pyarrow.compute as pc

from codedla._checks import Array
from codedla.io.plurals import counted
from codedla.io.sources import Content, Source, TextOptions
from codedla.io.tables import body, dialect, numerals
from codedla.io.tables.table import MISSING, Labels, Table, number_label


def _as_utf8(content: Content, encoding: str | None) -> Content:
    if encoding is None and np.frombuffer(content, np.int8).min() > 0:
        return content  # it is ASCII, with no NUL
    wide = content[:2] in (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)
    encoding = encoding or ("utf-16" if wide else "utf-8")
    try:
        text = str(content, encoding)
    except LookupError:
        raise ValueError(f"there is no text encoding {encoding!r}") from None
    except UnicodeDecodeError as error:
        text = content[: error.start].decode(encoding, "replace") + "\0"
    if "\0" in text:
        line = len(text[: text.index("\0") + 1].encode().splitlines())
        raise ValueError(
            f"line {line} is not {encoding.upper()} text, and "
            "it is in no known binary format; if it is text, pass --encoding, such as cp1252"
        )
    return text.removeprefix("\ufeff").encode()


def _repeated_headers(columns: list[numerals.Cells], names: list[str] | None) -> Array:
    """Return the rows where `cat` joined another file on. Without numbers, they may be data."""
    if names is None or all(map(numerals.is_value, filter(None, names))):
        return np.empty(0, int)
    rows = np.flatnonzero(pc.ends_with(columns[-1], names[-1]).to_numpy())
    for cells, name in zip(columns, names, strict=True):
        if not len(rows):
            return rows
        rows = rows[pc.equal(pc.utf8_ltrim(cells.take(rows), "\ufeff# "), name).to_numpy()]
    numeric = any(numerals.is_value(cells[0].as_py()) for cells in columns)
    return rows if numeric else rows[:0]


class TextTable(Table):
    def __init__(self, source: Source, options: TextOptions) -> None:
        path = source.path
        content = _as_utf8(source.content(), options.encoding)
        sample = dialect.sample(content)
        outline = dialect.outline(sample, options)
        start = len("".join(sample[: outline.first - 1]).encode())
        columns, lines = body.read(content, start, outline)
        self._semicolons = outline.delimiter == ";"
        needed = b'"' if outline.delimiter == "," else b","  # for a cell to hold a comma
        points = not self._semicolons and content.find(needed, start) < 0
        self._decimal = options.decimal or ("." if points else None)
        filled = np.array([pc.binary_length(cells).to_numpy() > 0 for cells in columns])
        headers = _repeated_headers(columns, outline.names)
        filled[:, headers] = False
        rows = np.flatnonzero(filled.any(axis=0))
        # A delimiter at the end of each line, or a spreadsheet's margin, makes no column.
        named = np.array(outline.names or "") != ""
        kept = np.flatnonzero(filled.any(axis=1) | named)
        self._columns = [
            columns[c] if len(rows) == len(lines) else columns[c].take(rows) for c in kept
        ]
        self._lines = lines[rows]
        names = None if outline.names is None else [outline.names[column] for column in kept]
        super().__init__(path, len(rows), len(kept), names)
        if outline.titles:
            listed = ", ".join(map(str, outline.titles))
            self.notes.append(f"{path}: left out the title in line {listed}")
        if names and len(names) == 1 and not names[0].isidentifier():  # or a damaged number?
            self.notes.append(f"{path}: took {names[0]!r} as the column's name")
        if len(headers):
            self.parts = np.searchsorted(headers, rows)
            self.notes.append(f"{path}: left out {counted(len(headers), 'repeated header')}")
        if empty := rows[-1] + 1 - len(rows) - np.sum(headers < rows[-1]):
            self.notes.append(f"{path}: left out {counted(empty, 'empty row')}")

    def place(self, row: int) -> str:
        return f"line {self._lines[row]}"

    @cached_property
    def _marks(self) -> list[str]:
        return [mark for mark in ".," if any(numerals.prove(c, mark) for c in self._columns)]

    def _mark(self, column: int) -> str:
        """Return a column's decimal mark: as told, as the column shows, or as the file does."""
        cells = self._columns[column]
        if self._decimal:
            return self._decimal
        for mark in ".,":  # of both, the point; then the first decimal comma is reported
            if numerals.prove(cells, mark):
                return mark
        if not any(mark in numerals.characters(cells) for mark in (b".", b",")):
            return "."
        if len(self._marks) == 1:
            return self._marks[0]
        thousands = "[-+\u2212]?[1-9][0-9]{0,2}%s[0-9]{3}" % ("[.,]" if self._semicolons else ",")
        if (row := pc.index(numerals.matching(cells, thousands), True).as_py()) >= 0:
            cause = "may have a decimal mark or thousands; pass --decimal . or ,"
            raise self.fault(row, column, f"{cells[row].as_py()!r} {cause}")
        return "."

    def measurements(self, column: int) -> Array:
        cells = self._columns[column]
        mark = self._mark(column)
        if mark == "." and (values := numerals.parse(cells)) is not None:
            return values
        words = pc.ascii_lower(cells)
        spelling = f"{numerals.NUMBER[mark].pattern}|[-+]?inf(?:inity)?"
        if words[0].as_py() in numerals.TRUTH:
            spelling = "true|false"
        gaps = pc.is_in(words, pyarrow.array(numerals.MISSING, words.type))
        usable = pc.or_(gaps, numerals.matching(words, spelling))
        if (row := pc.index(usable, False).as_py()) < 0:
            return np.asarray(numerals.parse(numerals.plain(pc.if_else(gaps, "nan", words), mark)))
        cell = cells[row].as_py()
        if numerals.marks(cell):
            raise self.fault(row, column, f"{cell!r} does not fit the decimal mark {mark!r}")
        raise self.text_fault(row, column, cell)

    def labels(self, column: int) -> Labels:
        coded = self._columns[column].dictionary_encode().combine_chunks()
        texts = coded.dictionary.to_pylist()
        codes = coded.indices.to_numpy().astype(np.int64)
        gaps = [text for text in texts if text.lower() in numerals.MISSING]
        numeric = sum(bool(numerals.marks(text)) for text in texts)
        # Among words, NA may be a name. Among numbers it is a gap.
        if "" in gaps or (gaps and numeric and numeric + len(gaps) == len(texts)):
            gap = texts.index("" if "" in gaps else gaps[0])
            raise self.fault(int(np.argmax(codes == gap)), column, MISSING)
        mark = self._mark(column) if numeric == len(texts) else self._decimal or "."
        plain = numerals.plain(
            pc.ascii_lower(pyarrow.chunked_array([coded.dictionary])), mark
        ).to_pylist()
        numbers = [
            number_label(number)
            if mark in numerals.marks(text) and not re.match(r"0\d", text)
            else None
            for text, number in zip(texts, plain, strict=True)
        ]
        return Labels(texts, codes, numbers)
