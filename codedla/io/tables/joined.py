"""Several tables with the same columns, read as one."""

import numpy as np

from codedla._checks import Array
from codedla.io.tables.table import Labels, Table


class JoinedTable(Table):
    """Errors in a cell name the file that it is in."""

    parts: Array

    def __init__(self, path: str, tables: list[Table]) -> None:
        first = tables[0]
        counts = [table.rows for table in tables]
        super().__init__(path, sum(counts), first.width, first.names)
        self.parts = np.repeat(np.arange(len(tables)), counts)
        self._tables = [(table, _matching(first, table)) for table in tables]
        self.notes = [note for table in tables for note in table.notes]

    def measurements(self, column: int) -> Array:
        for table, _ in self._tables:
            table.text_advice = self.text_advice
        return np.concatenate([table.measurements(its[column]) for table, its in self._tables])

    def labels(self, column: int) -> Labels:
        found = [table.labels(its[column]) for table, its in self._tables]
        numbers = {t: n for each in found for t, n in zip(each.texts, each.numbers, strict=True)}
        places = {text: place for place, text in enumerate(numbers)}
        codes = [np.array([places[text] for text in each.texts])[each.codes] for each in found]
        return Labels(list(numbers), np.concatenate(codes), list(numbers.values()))

    def fault(self, row: int, column: int, cause: str) -> ValueError:
        table, its = self._tables[self.parts[row]]
        top = int(np.searchsorted(self.parts, self.parts[row]))
        return table.fault(row - top, its[column], cause)


def _matching(first: Table, table: Table) -> list[int]:
    """Return the column of ``table`` for each of the first's."""
    if (table.width, table.names) == (first.width, first.names):
        return list(range(table.width))
    found = [column for column in map(table.lookup, first.names or ()) if column is not None]
    if len(found) < first.width:
        raise ValueError(f"{table.path} has other columns than {first.path}; {table.listing()}")
    return found
