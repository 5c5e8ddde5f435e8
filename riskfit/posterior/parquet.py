"""Parquet files with the same rows, joined side by side as a stream.

polars holds a whole row group in memory while it writes, and a table of draws is short and can be very wide.
So its columns are written a few at a time. Their pages pass on unchanged, and one footer lists them all.
The footer is Thrift's compact protocol, with the field numbers of the format's `parquet.thrift`.
"""

import io
from collections.abc import Iterable, Iterator
from typing import Any

_MAGIC = b"PAR1"
_TRUE, _FALSE, _BYTE, _I16, _I32, _I64, _BINARY, _LIST, _STRUCT = 1, 2, 3, 4, 5, 6, 8, 9, 12
_SCHEMA, _ROW_GROUPS, _KEY_VALUES, _COLUMN_ORDERS = 2, 4, 5, 7  # of FileMetaData
_CHILDREN = 5  # of SchemaElement
_COLUMNS, _SIZES, _ROWS = 1, 2, 3  # of RowGroup
_OFFSET, _DETAILS = 2, 3  # of ColumnChunk, whose later fields point to indexes that are left out
_PAGE_OFFSETS = 9, 10, 11  # of ColumnMetaData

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
    written = _written(_STRUCT, footer)
    yield written + len(written).to_bytes(4, "little") + _MAGIC
