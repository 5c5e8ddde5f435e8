"""Parquet files of draws, which are short and can be very wide.

polars holds a whole row group in memory while it writes, and takes long over each column. So it is given a
few at a time, whose files are joined side by side, and columns that need no encoding are written without it.
The footer is Thrift's compact protocol, with the field numbers of the format's `parquet.thrift`.
"""

import io
from collections.abc import Iterable, Iterator, Mapping
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

_MAGIC = b"PAR1"
_TRUE, _FALSE, _BYTE, _I16, _I32, _I64, _BINARY, _LIST, _STRUCT = 1, 2, 3, 4, 5, 6, 8, 9, 12
_SCHEMA, _ROW_GROUPS, _KEY_VALUES, _COLUMN_ORDERS = 2, 4, 5, 7  # of FileMetaData
_CHILDREN = 5  # of SchemaElement
_COLUMNS, _SIZES, _ROWS = 1, 2, 3  # of RowGroup
_OFFSET, _DETAILS = 2, 3  # of ColumnChunk, whose later fields point to indexes that are left out
_PAGE_OFFSETS = 9, 10, 11  # of ColumnMetaData
_PLAIN, _RLE, _REQUIRED, _UNCOMPRESSED, _DATA_PAGE = 0, 3, 0, 0, 0
_TYPES = {np.dtype("<i4"): 1, np.dtype("<f4"): 4, np.dtype("<f8"): 5}
# Stands for a value that is filled in later. Nothing else is written as these bytes.
_GAP = b"\xff" * 11

# By field number, its type and value. A list is the type of its items and those items.
Struct = dict[int, tuple[int, Any]]


def _read_varint(source: io.BytesIO) -> int:
    value = shift = 0
    while (byte := source.read(1)[0]) & 0x80:
        value, shift = value | (byte & 0x7F) << shift, shift + 7
    return value | byte << shift


def _varint(value: int) -> bytes:
    return bytes([value]) if value < 0x80 else bytes([value & 0x7F | 0x80]) + _varint(value >> 7)


def _read(source: io.BytesIO, kind: int) -> Any:
    if kind in (_I16, _I32, _I64):
        zigzag = _read_varint(source)
        return (zigzag >> 1) ^ -(zigzag & 1)
    if kind in (_BYTE, _BINARY):
        return source.read(1 if kind == _BYTE else _read_varint(source))
    if kind == _LIST:
        count, of = divmod(source.read(1)[0], 16)
        return of, [_read(source, of) for _ in range(_read_varint(source) if count == 15 else count)]
    if kind != _STRUCT:
        raise ValueError(f"A Parquet footer holds the unexpected Thrift type {kind}.")
    fields, number = Struct(), 0
    while header := source.read(1)[0]:
        step, kind = divmod(header, 16)
        number = number + step if step else _read(source, _I16)
        fields[number] = kind, None if kind in (_TRUE, _FALSE) else _read(source, kind)
    return fields


def _written(kind: int, value: Any) -> bytes:
    """A struct may be given as the bytes that it was written to before, which take far less room."""
    if value is _GAP:
        return _GAP
    if kind in (_I16, _I32, _I64):
        return _varint((value << 1) ^ (value >> 63))
    if kind == _BINARY:
        return _varint(len(value)) + bytes(value)
    if kind == _LIST:
        of, items = value
        header = (
            bytes([len(items) << 4 | of]) if len(items) < 15 else bytes([0xF0 | of]) + _varint(len(items))
        )
        return header + b"".join(_written(of, item) for item in items)
    if not isinstance(value, dict):
        return value or b""
    parts, previous = [], 0
    for number, (of, field) in sorted(value.items()):
        step, previous = number - previous, number
        parts += [
            bytes([step << 4 | of]) if step < 16 else bytes([of]) + _written(_I16, number),
            _written(of, field),
        ]
    return b"".join(parts) + b"\0"


def _ending(footer: Struct) -> bytes:
    written = _written(_STRUCT, footer)
    return written + len(written).to_bytes(4, "little") + _MAGIC


@lru_cache(maxsize=16)
def _plain_column(dtype: np.dtype[Any], rows: int) -> tuple[bytes, list[bytes], list[bytes]]:
    """Its PageHeader, its SchemaElement around its name, and its ColumnChunk around its name and offset."""
    kind, size = (_I32, _TYPES[dtype]), (_I32, rows * dtype.itemsize)
    encodings = {1: (_I32, rows), 2: (_I32, _PLAIN), 3: (_I32, _RLE), 4: (_I32, _RLE)}
    page = _written(_STRUCT, {1: (_I32, _DATA_PAGE), 2: size, 3: size, 5: (_STRUCT, encodings)})
    details: Struct = {1: kind, 2: (_LIST, (_I32, [_PLAIN])), 3: (_LIST, (_BINARY, [_GAP]))}
    details |= {4: (_I32, _UNCOMPRESSED), 5: (_I64, rows), 9: (_I64, _GAP)}
    details[6] = details[7] = _I64, len(page) + rows * dtype.itemsize
    element = _written(_STRUCT, {1: kind, 3: (_I32, _REQUIRED), 4: (_BINARY, _GAP)})
    chunk = _written(_STRUCT, {_OFFSET: (_I64, 0), _DETAILS: (_STRUCT, details)})
    return page, element.split(_GAP), chunk.split(_GAP)


def plain_file(columns: Mapping[str, NDArray[Any]]) -> bytes:
    """Columns of floats or 32-bit integers, all of one length and each as one page of its own bytes."""
    parts, schema, chunks, position, rows = list[Any]([_MAGIC]), [], [], len(_MAGIC), 0
    for name, values in columns.items():
        page, element, (before, between, after) = _plain_column(values.dtype, rows := len(values))
        label = _written(_BINARY, name.encode())
        schema.append(label.join(element))
        chunks.append(before + label + between + _written(_I64, position) + after)
        parts += page, values.data
        position += len(page) + values.nbytes
    root = {4: (_BINARY, b"root"), _CHILDREN: (_I32, len(schema))}
    group = {
        _COLUMNS: (_LIST, (_STRUCT, chunks)),
        _SIZES: (_I64, position - len(_MAGIC)),
        _ROWS: (_I64, rows),
    }
    footer = {1: (_I32, 1), _SCHEMA: (_LIST, (_STRUCT, [root, *schema])), _ROWS: (_I64, rows)}
    return b"".join([*parts, _ending(footer | {_ROW_GROUPS: (_LIST, (_STRUCT, [group]))})])


def _moved(column: Struct, shift: int) -> bytes:
    details = column[_DETAILS][1]
    details |= {number: (_I64, details[number][1] + shift) for number in _PAGE_OFFSETS if number in details}
    return _written(_STRUCT, {_OFFSET: (_I64, 0), _DETAILS: (_STRUCT, details)})


def side_by_side(files: Iterable[bytes]) -> Iterator[bytes]:
    """Each file has one row group, flat columns and no statistics."""
    schema, columns, position, size = list[bytes](), list[bytes](), len(_MAGIC), 0
    yield _MAGIC
    for file in files:
        end = len(file) - 8 - int.from_bytes(file[-8:-4], "little")
        footer = _read(io.BytesIO(file[end:]), _STRUCT)
        (root, *leaves), [group] = footer[_SCHEMA][1][1], footer[_ROW_GROUPS][1][1]
        schema += [_written(_STRUCT, leaf) for leaf in leaves]
        columns += [_moved(column, position - len(_MAGIC)) for column in group[_COLUMNS][1][1]]
        position, size = position + end - len(_MAGIC), size + group[_SIZES][1]
        yield file[len(_MAGIC) : end]
    whole = {_COLUMNS: (_LIST, (_STRUCT, columns)), _SIZES: (_I64, size), _ROWS: group[_ROWS]}
    footer = {
        number: field for number, field in footer.items() if number not in (_KEY_VALUES, _COLUMN_ORDERS)
    }
    footer[_SCHEMA] = _LIST, (_STRUCT, [root | {_CHILDREN: (_I32, len(schema))}, *schema])
    footer[_ROW_GROUPS] = _LIST, (_STRUCT, [whole])
    yield _ending(footer)
