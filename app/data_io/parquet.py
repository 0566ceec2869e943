"""Streams the rows of a Parquet file."""

import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

lazy import pyarrow
lazy import pyarrow.parquet

from app.data_io.errors import FileError
from app.data_io.expansion import check_expanded_size, get_expansion_limit
from app.data_io.scores import ClassName

_BATCH_ROW_COUNT = 256
_READ_BUFFER_BYTES = 1 << 20  # without a buffer, a whole row group is read at once


def iter_parquet_rows(
    path: Path, on_progress: Callable[[float], None]
) -> Iterator[tuple[str, object]]:
    with _open_parquet_file(path) as file:
        schema = pyarrow.schema(
            field.with_type(_get_cell_type(field.type)) for field in file.schema_arrow
        )
        class_names_by_column = _read_class_names(file.schema_arrow)
        max_bytes = get_expansion_limit(path)
        byte_count = 0
        row_number = 0
        for batch in file.iter_batches(_BATCH_ROW_COUNT, use_threads=False):
            if batch.schema != schema:
                batch = batch.cast(schema, safe=False)
            byte_count += batch.nbytes  # the metadata counts a repeated value only once
            check_expanded_size(byte_count, max_bytes)
            for row in batch.to_pylist(maps_as_pydicts="strict"):
                for column, class_names in class_names_by_column.items():
                    row[column] = class_names.get(row[column])  # -1 means unlabelled
                row_number += 1
                yield f"row {row_number}", row
            on_progress(row_number / file.metadata.num_rows)


def get_uncompressed_size(path: Path) -> int:
    with _open_parquet_file(path) as file:
        metadata = file.metadata
        return sum(
            metadata.row_group(index).total_byte_size for index in range(file.num_row_groups)
        )


def _get_cell_type(column_type: pyarrow.DataType) -> pyarrow.DataType:
    if pyarrow.types.is_dictionary(column_type):  # each batch would count the whole dictionary
        return column_type.value_type
    if pyarrow.types.is_timestamp(column_type):  # pandas has nanoseconds, and Python has none
        return pyarrow.timestamp("us", column_type.tz)
    return column_type


def _read_class_names(schema: pyarrow.Schema) -> dict[str, dict[int, ClassName]]:
    """Return the names by index of Hugging Face's `ClassLabel` columns. 0 may be the good one."""
    with suppress(KeyError, TypeError, AttributeError, ValueError):
        features = json.loads(schema.metadata[b"huggingface"])["info"]["features"]
        return {
            column: {
                index: ClassName(name.removeprefix("LABEL_"))  # transformers' name for an index
                for index, name in enumerate(feature["names"])
            }
            for column, feature in features.items()
            if isinstance(feature, dict)
            and feature.get("_type") == "ClassLabel"
            and column in schema.names
            and pyarrow.types.is_integer(schema.field(column).type)
        }
    return {}


@contextmanager
def _open_parquet_file(path: Path) -> Iterator[pyarrow.parquet.ParquetFile]:
    try:
        with pyarrow.parquet.ParquetFile(
            path, buffer_size=_READ_BUFFER_BYTES, pre_buffer=False
        ) as file:
            yield file
    except (pyarrow.ArrowException, OSError, ValueError, OverflowError, KeyError) as error:
        raise FileError(f"this Parquet file is damaged or incomplete ({error})") from error
