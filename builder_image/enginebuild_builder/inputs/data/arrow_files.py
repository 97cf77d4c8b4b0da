"""Parquet and Arrow. Only the columns that rows are made of are read, a few rows at a time."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from enginebuild_builder.inputs.data.parquet_pages import page_sizes
from enginebuild_builder.inputs.data.records import MAX_RECORD, Columns, DataError, Records, column_key, too_long

# Writers put up to 1,024 values in a page however long they are, so a page of books is several hundred MiB.
MAX_PAGE = 512 << 20
_ROWS_AT_ONCE = 16


def read_arrow(path: Path, columns: Columns) -> Records:
    import pyarrow

    number = 0
    try:
        for batch in (_parquet if path.suffix.lower() == ".parquet" else _ipc)(path, columns):
            if batch.nbytes > MAX_RECORD:
                for offset in range(len(batch)):
                    if batch.slice(offset, 1).nbytes > MAX_RECORD:
                        raise too_long(f"row {number + offset + 1}")
            for record in batch.to_pylist():
                number += 1
                yield f"row {number}", {name: _without_nulls(cell) for name, cell in record.items()}
    except (OSError, pyarrow.ArrowException) as error:
        raise DataError(f"cannot be read ({error})", "Copy it again") from None


def _parquet(path: Path, columns: Columns) -> Iterator[Any]:
    from pyarrow.parquet import ParquetFile

    with ParquetFile(path, buffer_size=1 << 20, pre_buffer=False) as table:
        names, before = _wanted(table.schema_arrow.names, columns), 0
        for index in range(table.num_row_groups):
            group = table.metadata.row_group(index)
            rows = f"rows {before + 1} to {before + group.num_rows}" if group.num_rows > 1 else f"row {before + 1}"
            for chunk in map(group.column, range(group.num_columns)):
                if any(f"{chunk.path_in_schema}.".startswith(f"{name}.") for name in names):
                    _check_size(path, chunk, group.num_rows, rows)
            yield from table.iter_batches(_ROWS_AT_ONCE, [index], names, use_threads=False)
            before += group.num_rows


def _check_size(path: Path, chunk: Any, count: int, rows: str) -> None:
    """Before anything is decompressed."""
    # Twice, since headers and lengths count too.
    if chunk.total_uncompressed_size > 2 * MAX_RECORD * max(count, 1):
        raise too_long(rows if count == 1 else f"one of {rows}")
    if chunk.total_uncompressed_size > MAX_PAGE:
        with path.open("rb") as file:
            if any(size > MAX_PAGE for size in page_sizes(file, chunk)):
                raise DataError(
                    f"has a page of more than {MAX_PAGE >> 20} MiB in {rows} of {chunk.path_in_schema}",
                    f"Keep each row within {MAX_RECORD >> 20} MiB, and save it with smaller row groups",
                )


def _ipc(path: Path, columns: Columns) -> Iterator[Any]:
    import pyarrow

    with pyarrow.memory_map(str(path)) as file:
        stream = pyarrow.ipc.open_stream(file)
        names = _wanted(stream.schema.names, columns)
        for batch in stream:
            wanted = batch.select(names)
            yield from (wanted.slice(start, _ROWS_AT_ONCE) for start in range(0, len(batch), _ROWS_AT_ONCE))


def _wanted(names: list[str], columns: Columns) -> list[str]:
    """All, where the text is to be looked for inside them."""
    if not any(column_key(name) in columns.text for name in names):
        return names
    return [name for name in names if column_key(name) in (*columns.text, *columns.others)]


def _without_nulls(value: Any) -> Any:
    """A struct has every field that any row has. Those that this row never had are null."""
    if isinstance(value, dict):
        return {name: _without_nulls(each) for name, each in value.items() if each is not None}
    return [_without_nulls(each) for each in value] if isinstance(value, list) else value
