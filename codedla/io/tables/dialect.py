"""How a text table is laid out, going by its first lines: delimiter, titles and header."""

import csv
import itertools
import re
from collections import Counter
from typing import NamedTuple

from codedla.io.sources import Content, TextOptions
from codedla.io.tables import numerals

SPACES = " "  # as a delimiter: any run of blanks
_LINE = re.compile(rb"[^\r\n]*(?:\r\n?|\n)|[^\r\n]+")
_WORD = re.compile(r'"[^"]*"(?!\S)|\S+')


class Record(NamedTuple):
    line: int
    cells: list[str]


class Outline(NamedTuple):
    delimiter: str
    names: list[str] | None
    width: int
    titles: list[int]  # lines that are left out
    first: int  # the line where the data starts


def squeezed(line: str) -> str:
    return " ".join(_WORD.findall(line) if '"' in line else line.split())


def sample(content: Content) -> list[str]:
    """Return the first 200 lines, or as few as 16 if they are long."""
    lines = list(itertools.islice(_LINE.finditer(content), 200))
    return [line[0].decode() for n, line in enumerate(lines) if n < 16 or line.start() < 2**18]


def _filled(lines: list[str], delimiter: str) -> list[Record]:
    """Return the rows that have something in them."""
    lines = list(map(squeezed, lines)) if delimiter == SPACES else lines
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
    rows = []
    start = 1
    limit = csv.field_size_limit(2**31 - 1)  # with the wrong delimiter, a whole line is one field
    try:
        for cells in reader:
            rows.append(Record(start, [cell.strip() for cell in cells]))
            start = reader.line_num + 1
    finally:
        csv.field_size_limit(limit)
    return [row for row in rows if any(row.cells)]


def _usual_width(rows: list[Record]) -> int:
    """Later rows count for more, since titles come first."""
    return Counter(len(row.cells) for row in reversed(rows[len(rows) // 2 :])).most_common(1)[0][0]


def _delimiter(lines: list[str], options: TextOptions) -> str:
    if lines and (told := re.fullmatch(r'"?sep=(.)"?\s*', lines[0], re.IGNORECASE)):
        return told[1]
    for each in "\t;|":
        rows = _filled(lines, each)
        if rows and _usual_width(rows) > 1 and _agree(rows):
            return each
    by_comma = _filled(lines, ",")
    by_space = _filled(lines, SPACES)
    if not by_comma:
        raise ValueError("it has no data")
    late = [cell for row in by_space[len(by_space) // 2 :] for cell in row.cells]
    if not all(map(numerals.is_value, late)):
        spaced = _usual_width(by_comma) == 1 and sum(map(numerals.is_value, late)) >= len(late) / 4
        return SPACES if spaced else ","
    if _usual_width(by_space) > 1:
        return SPACES
    return ";" if _decimal_commas(by_comma, options) else ","


def _agree(rows: list[Record]) -> bool:
    late = rows[len(rows) // 2 :]
    return sum(len(row.cells) > 1 for row in late) >= 0.9 * len(late)


def _decimal_commas(rows: list[Record], options: TextOptions) -> bool:
    """Say whether lines like 1,5 are one number each."""
    numbers = [row for row in rows if numerals.is_value(",".join(row.cells))]
    pairs = [row for row in numbers if len(row.cells) == 2]
    above = [row for row in rows if row.line < numbers[0].line] if pairs else []
    if not pairs or (above and len(above[-1].cells) == 2):
        return False
    if len(numbers) + len(above) < len(rows) or any("." in "".join(row.cells) for row in pairs):
        return False
    if options.decimal:
        return options.decimal == ","
    if any(row.cells[0] == "-0" or re.match(r"0\d", row.cells[1]) for row in pairs):
        return True
    if above and len(pairs) < len(numbers):
        return True
    raise ValueError(
        f"line {pairs[0].line}, {','.join(pairs[0].cells)!r}, may be one number or two; "
        "pass --decimal , for one or --decimal . for two"
    )


class _Head(NamedTuple):
    """One of the first rows, seen against the columns of later ones."""

    line: int
    cells: list[str]
    full: bool  # it has something in each column that is in use, and in no other
    comment: bool
    values: int  # how many of the numeric columns hold a number
    words: int  # and how many a word


def outline(lines: list[str], options: TextOptions) -> Outline:
    delimiter = _delimiter(lines, options)
    if re.match(r'(?i)"?sep=', lines[0]):
        lines = ["", *lines[1:]]
    rows = _filled(lines, delimiter)
    if not rows:
        raise ValueError("it has no data")
    width = _usual_width(rows)
    late = [row.cells for row in rows[len(rows) // 2 :] if len(row.cells) == width]
    used = [c for c in range(width) if any(cells[c] for cells in late)]
    numeric = [c for c in used if 2 * sum(numerals.is_value(r[c]) for r in late) >= len(late)]
    heads = (_head(row, delimiter, width, used, numeric) for row in rows)
    before: list[_Head] = []
    for head, following in itertools.pairwise(itertools.chain(heads, [None])):
        assert head is not None
        # A line of words is a title if it is too short for a header, or if another may be one.
        worded = following is not None and following.full and following.words and not head.values
        if head.full and not (worded and (head.comment or len(used) == 1)):
            break
        before.append(head)
    else:
        raise ValueError("no line fills its columns")
    if _is_header(head, bool(numeric)) if options.header is None else options.header:
        first = head.line + 1 if following is None else following.line
        return Outline(delimiter, head.cells, width, [each.line for each in before], first)
    # With no header to end the titles, a short line with numbers is damaged data.
    titles = list(itertools.takewhile(lambda each: each.comment or not each.values, before))
    first = [*before, head][len(titles)].line
    return Outline(delimiter, None, width, [each.line for each in titles], first)


def _head(row: Record, delimiter: str, width: int, used: list[int], numeric: list[int]) -> _Head:
    cells = row.cells
    if comment := cells[0].startswith("#"):  # numpy.savetxt writes its header so
        bare = [cells[0].lstrip("# "), *cells[1:]]
        bare = bare[1:] if delimiter == SPACES and not bare[0] else bare
        cells = bare if len(bare) == width and bare[0] else cells
    padded = cells + [""] * (width - len(cells))
    # A column of row numbers often has no name.
    needed = used[1:] if len(used) > 1 and len(cells) >= width else used
    values = sum(numerals.is_value(padded[c]) for c in numeric)
    gaps = sum(padded[c].lower() in numerals.MISSING - {"nan"} for c in numeric)
    full = not any(padded[width:]) and all(padded[c] for c in needed)
    return _Head(row.line, padded[:width], full, comment, values, len(numeric) - values - gaps)


def _is_header(head: _Head, numeric: bool) -> bool:
    counting = [str(number) for number in range(len(head.cells))]
    if len(head.cells) > 1 and head.cells == ["", *counting[:-1]]:  # pandas, with no names
        return True
    if (head.values and head.words) or (len(head.cells) > 2 and head.cells == counting):
        raise ValueError(
            f"line {head.line} may be column names or data; pass --header or --no-header"
        )
    return bool(head.words) or not numeric
