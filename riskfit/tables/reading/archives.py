"""The file inside a gzip or zip archive, unpacked within the limit on an upload's size."""

import gzip
import io
import re
import zipfile
import zlib

from riskfit.errors import Doubt, InputError, suggestion
from riskfit.tables.limits import MB, Limits
from riskfit.wording import listed, quoted

_ZIP = (b"PK\x03\x04", b"PK\x05\x06")
_WORKBOOK_PARTS = {"[Content_Types].xml", "xl/workbook.xml", "content.xml"}
# Folders, and what operating systems and editors leave beside a person's own files.
_CLUTTER = re.compile(r"(?i)(?:^|/)(?:__MACOSX/|\.[^./]|~\$|thumbs\.db$|desktop\.ini$|$)")
_TABLE = re.compile(r"(?i)\.(?:[ct]sv|txt|tab|dat|jsonl?|ndjson|parquet|xls[xmb]?|ods|dta|z?sav|gz)$")
_DOCUMENTATION = re.compile(r"(?i)(?:^|/)(?:read.?me|leia.?me|l[eé]ame|licen[cs]e|codebook|citation)[^/]*$")
_DAMAGE = (zipfile.BadZipFile, zlib.error, EOFError, ValueError, NotImplementedError)


def gunzipped(data: bytes, limits: Limits) -> bytes:
    size = lines = 0
    try:
        with gzip.open(io.BytesIO(data)) as stream:
            # Measured first and kept nowhere, so that refusing takes no memory.
            while part := stream.read(MB // 4):
                size, lines = size + len(part), lines + part.count(b"\n")
                if size > limits.max_upload_mb * MB:
                    raise limits.exceeded("max_upload_mb", "The file, once decompressed,")
                if lines > 20 * MB:  # more than even indented JSON has, unless the limits were raised
                    limits.check_outline(lines, 1)
            stream.seek(0)
            return stream.read(size)
    except (OSError, EOFError, zlib.error) as error:
        detail = f"The gzip file is damaged or cut short ({error}). Compress and send it again."
        raise InputError("unreadable_file", detail) from None


def _damaged() -> InputError:
    return InputError(
        "unreadable_file", "The workbook or zip archive is damaged or cut short. Send it again."
    )


def zip_members(data: bytes) -> dict[str, zipfile.ZipInfo]:
    """The members by name. A file that is no zip archive has none."""
    if not data.startswith(_ZIP):
        return {}
    try:
        return {member.filename: member for member in zipfile.ZipFile(io.BytesIO(data)).infolist()}
    except _DAMAGE:
        raise _damaged() from None


def is_workbook(members: dict[str, zipfile.ZipInfo]) -> bool:
    return not _WORKBOOK_PARTS.isdisjoint(members)


def member_bytes(data: bytes, member: zipfile.ZipInfo) -> bytes:
    # zipfile can bound what it unpacks at once for deflate alone.
    if member.flag_bits & 1 or member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
        detail = "The zip archive has a password or an unusual compression. Send the file inside it."
        raise InputError("unreadable_file", detail)
    try:
        with zipfile.ZipFile(io.BytesIO(data)).open(member) as stream:
            return stream.read(member.file_size)
    except _DAMAGE:
        raise _damaged() from None


def _chosen_member(names: list[str], wanted: str | None) -> str:
    if wanted is not None:
        if wanted not in names:
            detail = f"The zip archive has no file {quoted(wanted)}.{suggestion(wanted, names)}"
            raise InputError("unknown_member", detail, "/member")
        return wanted
    tables = [name for name in names if _TABLE.search(name) and not _DOCUMENTATION.search(name)] or names
    if not tables:
        raise InputError("no_rows", "The zip archive holds no file.")
    if any(name.lower().endswith(".shp") for name in tables):
        detail = (
            "The zip archive holds a shapefile. Export it as GeoJSON in WGS 84 (EPSG:4326), and send that."
        )
        raise InputError("unreadable_file", detail)
    if len(tables) > 1:
        detail = (
            f"The zip archive holds {len(tables):,} files that may be tables: {listed(tables, 20)}. "
            f"Say which to read, such as member={tables[0][:200]}."
        )
        doubt = Doubt("Which file holds the table?", {each: {"member": each} for each in tables[:100]})
        raise InputError("several_files", detail, "/member", doubt)
    return tables[0]


def unzipped(data: bytes, wanted: str | None, limits: Limits) -> tuple[bytes, list[str]]:
    """The one table in a zip archive, with a note. Any other file, a workbook too, is given back as it is."""
    members = zip_members(data)
    if not data.startswith(_ZIP) or is_workbook(members):
        if wanted is not None:
            detail = "The file is not a zip archive. Leave out the option member."
            raise InputError("unknown_member", detail, "/member")
        return data, []
    names = [name for name in members if not _CLUTTER.search(name)]
    name = _chosen_member(names, wanted)
    if members[name].file_size > limits.max_upload_mb * MB:
        raise limits.exceeded("max_upload_mb", "The file, once decompressed,")
    skipped = f", and skipped {listed([other for other in names if other != name])}" if len(names) > 1 else ""
    return member_bytes(data, members[name]), [f"Read {quoted(name)} from the zip archive{skipped}."]
