"""Parquet files, through Arrow."""

import re
from typing import Any

import numpy as np
import pyarrow.parquet
from pyarrow import types

from codedla._checks import Array
from codedla.io import limits
from codedla.io.tables.table import ColumnTable


def read(path: str) -> ColumnTable:
    try:
        with open(path, "rb") as stream, pyarrow.parquet.ParquetFile(stream) as file:
            about = file.metadata
            limits.check_shape((about.num_rows, about.num_columns))
            groups = map(about.row_group, range(about.num_row_groups))
            limits.check_bytes(sum(group.total_byte_size for group in groups), "row groups")
            table = file.read()
        # pandas stores an index that has no name as a column.
        names = [re.sub(r"^__index_level_\d+__$", "", name.strip()) for name in table.column_names]
        return ColumnTable(path, names, [_array(column) for column in table.columns])
    except pyarrow.ArrowException as error:
        raise ValueError(str(error)) from error


def _array(column: Any) -> Array:
    if types.is_dictionary(column.type):
        column = column.cast(column.type.value_type)
    if types.is_decimal(column.type):
        column = column.cast("float64")
    if column.null_count:
        return np.ma.masked_array(column.to_numpy(), column.is_null().to_numpy())
    if types.is_nested(column.type) or types.is_temporal(column.type):
        return np.array([str(value) for value in column.to_pylist()], object)
    return column.to_numpy()
