"""The rows of a text table below its header, cut into cells by Arrow."""

import re
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
import pyarrow.compute as pc
from pyarrow import concat_tables, csv, large_binary, py_buffer, scalar

from codedla._checks import Array
from codedla.io.sources import Content
from codedla.io.tables import dialect
from codedla.io.tables.numerals import Cells

_QUOTED = '"[^"]*(?:""[^"]*)*"'


def read(content: Content, start: int, outline: dialect.Outline) -> tuple[list[Cells], Array]:
    """Return each column's cells from byte ``start`` on, and the line that each row starts on."""
    rest = memoryview(content)[start:]
    delimiter = outline.delimiter
    quoted = content.find(b'"', start) >= 0
    if delimiter == dialect.SPACES:
        text = "\n".join(dialect.squeezed(line.decode()) for line in content[start:].splitlines())
        if header := " ".join(outline.names or ()):  # as numpy.savetxt writes it, repeated by cat
            text = text.replace(f"\n# {header}\n", f"\n{header}\n")
        rest = memoryview(text.encode())
    if quoted:
        rest = memoryview(_with_sound_quotes(bytes(rest) + b"\n", outline))
    table, uneven = _parse(rest, outline, quoted)
    if uneven:
        places = [row.number - 1 for row in uneven]
        order = np.argsort(
            np.append(np.delete(np.arange(len(table) + len(places)), places), places)
        )
        trimmed = "".join(f"{_trimmed(row, delimiter) or ''}\n" for row in uneven).encode()
        table = concat_tables([table, _parse(memoryview(trimmed), outline, quoted)[0]]).take(order)
    starts = outline.first + np.arange(len(table))
    for cells in table.columns if quoted else ():
        starts[1:] += pc.count_substring(cells, "\n").to_numpy().cumsum()[:-1]
    for row in uneven:
        if _trimmed(row, delimiter) is None:
            cause = f"has {row.actual_columns} fields, but others have {outline.width}"
            raise ValueError(f"line {starts[row.number - 1]} {cause}")
    return list(map(_stripped, table.columns)), starts


def _stripped(cells: Cells) -> Cells:
    lowest = (np.frombuffer(part.buffers()[2], np.int8).min(initial=127) for part in cells.chunks)
    return pc.utf8_trim_whitespace(cells) if min(lowest) <= ord(" ") else cells


def _parse(text: memoryview, outline: dialect.Outline, quoted: bool) -> tuple[Any, list[Any]]:
    """Return the rows that have the usual width, and Arrow's description of each other one."""
    uneven = []

    def set_aside(row: Any) -> str:
        uneven.append(row)
        return "skip"

    names = list(map(str, range(outline.width)))
    block = min(2**20 + 1024 * outline.width, 2**30)  # it must hold a whole row
    parse = csv.ParseOptions(
        delimiter=outline.delimiter,
        newlines_in_values=quoted,
        ignore_empty_lines=False,
        invalid_row_handler=set_aside,
    )
    convert = csv.ConvertOptions(column_types=dict.fromkeys(names, "string"), check_utf8=False)
    for threads in (len(text) > block, False):  # with threads, Arrow does not number the rows
        uneven.clear()
        options = csv.ReadOptions(use_threads=threads, block_size=block, column_names=names)
        with ThreadPoolExecutor(1) as aside:  # on the main thread, Arrow takes over SIGTERM
            call = aside.submit(csv.read_csv, py_buffer(text or b"\n"), options, parse, convert)
        if not (threads and uneven):
            break
    return call.result(), uneven


def _trimmed(row: Any, delimiter: str) -> str | None:
    """Return a row without its empty surplus fields, or None if that does not make it fit."""
    if not row.text.replace(delimiter, "").replace('""', "").strip():
        return ""
    kept, *surplus = row.text.rsplit(delimiter, max(0, row.actual_columns - row.expected_columns))
    return kept if surplus and all(cell.strip() in ("", '""') for cell in surplus) else None


def _with_sound_quotes(text: bytes, outline: dialect.Outline) -> bytes:
    """Arrow takes no blank before a quote, and lets a stray quote swallow the rows after it."""
    ends = rf"{re.escape(outline.delimiter)}\r\n"
    if b' "' in text:
        text = re.sub(f"(?<![^{ends}]) *({_QUOTED})".encode(), rb"\1", text)
    sound = f'^(?:(?:{_QUOTED}|[^"{ends}][^{ends}]*)?[{ends}])*'
    if rest := pc.replace_substring_regex(scalar(text, large_binary()), sound, "").as_py():
        line = outline.first - 1 + len(text[: len(text) - len(rest) + 1].splitlines())
        raise ValueError(f"line {line}: unexpected end of data or field; is a quote left open?")
    return text
