"""A file, read as a table. Its format is told from its content, never from its name or media type."""

import re
from dataclasses import replace
from pathlib import Path

import chardet
import numpy as np

from riskfit.errors import InputError
from riskfit.tables.limits import DEFAULT_LIMITS, MB, Limits, no_rows
from riskfit.tables.reading.archives import gunzipped, unzipped
from riskfit.tables.reading.binary import typed_columns, workbook_grid
from riskfit.tables.reading.columns import typed_table
from riskfit.tables.reading.delimited import delimited_grid
from riskfit.tables.reading.json_rows import read_json
from riskfit.tables.reading.layout import find_table
from riskfit.tables.reading.options import DEFAULT_OPTIONS, Reading, ReadOptions
from riskfit.tables.wording import quoted

_GZIP, _PARQUET, _WORKBOOKS = b"\x1f\x8b", b"PAR1\x15", (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")
# A header such as `[id],[name]` is no JSON. JSON under a comment is, and is refused as broken.
_JSON = re.compile(r'\s*+(?:(?://|```|#).*+\s*+){0,20}(?:\{\s*["\'}]|\[\s*(?:[\[\]{"]|[\d-][^\]]*\]\s*$|$))')
_MARKUP = re.compile(r"(?i)\s*<(?:!doctype|html|\?xml|table)|%PDF-")
_STATA_OR_SPSS = re.compile(rb"<stata_dta>|[\x68-\x73][\x01\x02]\x01\x00|\$FL[23]")
_NON_ASCII_WORD = re.compile(
    rb"[A-Za-z]{0,30}[\x80-\xff](?:[@-\xff]|[0-9][\x80-\xff][0-9])*"
)  # GB18030 uses digits
_ENCODINGS = (
    *("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"),
    *("cp1252", "cp1250", "cp1254", "cp1251", "cp1253", "cp949", "gb18030", "cp932"),
)


def _unknown_format() -> InputError:
    return InputError(
        "unreadable_file",
        "The file is not CSV, TSV, JSON, JSON Lines, Parquet, Stata, SPSS or a workbook. Save it as one of "
        "those. If it is text that holds control characters, give its encoding, such as encoding=utf-8.",
    )


def _telling_words(data: bytes) -> bytes:
    """The first words that are not ASCII. chardet scores prose, and a table's digits would drown them out."""
    if b"\0" in data[:4000]:  # UTF-16, UTF-32 and binary files do not fall into words at single bytes
        return data
    first = int((np.frombuffer(data, np.uint8) > 127).argmax())
    end = data.find(b"\n", first + 100_000)
    words = _NON_ASCII_WORD.findall(data, max(first - 30, 0), end if end > 0 else len(data))
    return b" ".join(word for word in dict.fromkeys(words) if len(word) > 1)  # a lone £ is no word


def _decoded(data: bytes, given: str | None) -> tuple[str, list[str]]:
    encoding = (
        given
        or chardet.detect(_telling_words(data), include_encodings=_ENCODINGS, empty_input_encoding="cp1252")[
            "encoding"
        ]
    )
    if encoding is None:
        raise _unknown_format()
    try:
        text = data.decode(encoding).removeprefix("\ufeff")
    except (LookupError, ValueError):
        detail = (
            f"The text is not valid {quoted(encoding)}, or that is no encoding. Save the file as UTF-8, "
            "or give its encoding, such as encoding=cp850."
        )
        raise InputError("bad_encoding", detail, "/encoding") from None
    if given or text.isascii() or encoding.lower().startswith("utf-8"):
        return text, []
    return text, [f"Read the text as {encoding.lower()}. If letters look wrong, give the option encoding."]


def _read(data: bytes, options: ReadOptions, limits: Limits) -> Reading:
    if data.startswith(_WORKBOOKS):
        return typed_table(find_table(workbook_grid(data, options, limits), options), options)
    if options.sheet is not None:
        raise InputError("unknown_sheet", "The file is not a workbook. Leave out the option sheet.", "/sheet")
    if data.startswith(_PARQUET):
        return typed_table(typed_columns("parquet", data, options, limits), options)
    if _STATA_OR_SPSS.match(data):
        return typed_table(typed_columns("labelled", data, options, limits), options)
    text, notes = _decoded(data, options.encoding)
    if _MARKUP.match(text):
        raise _unknown_format()
    if not text or text.isspace():
        raise no_rows()
    if _JSON.match(text):
        reading = read_json(text, options, limits)
    else:
        is_ascii = not options.encoding and text.isascii() and len(text) == len(data)
        grid = delimited_grid(text, options, limits, data if is_ascii else None)
        reading = typed_table(find_table(grid, options), options)
    return replace(reading, notes=notes + reading.notes)


def read_table(
    source: bytes | Path, options: ReadOptions = DEFAULT_OPTIONS, limits: Limits = DEFAULT_LIMITS
) -> Reading:
    if (source.stat().st_size if isinstance(source, Path) else len(source)) > limits.max_upload_mb * MB:
        raise limits.exceeded("max_upload_mb", "The file")
    data = source.read_bytes() if isinstance(source, Path) else source
    data, notes = unzipped(data, options.member, limits)
    data = gunzipped(data, limits) if data.startswith(_GZIP) else data
    if not data:
        raise no_rows()
    reading = _read(data, options, limits)
    limits.check_shape(*reading.table.shape)
    return replace(reading, notes=notes + reading.notes)
