"""A Parquet file, written as uncompressed Arrow."""

from typing import Any

import polars as pl
import polars.selectors as cs

from riskfit.tables.unpack import exceeded_limit, serve
from riskfit.tables.wording import quoted


def _unpack(request: dict[str, Any]) -> dict[str, Any]:
    try:
        scan = pl.scan_parquet(request["source"], glob=False)
        schema = scan.collect_schema()
        for name, dtype in schema.items():
            if dtype.is_nested() or dtype == pl.Binary:
                detail = (
                    f"Column {quoted(name)} holds lists, records or bytes. Give each cell a single value."
                )
                return {"refusal": ["nested_value", detail]}
        if limit := exceeded_limit(request, scan.select(pl.len()).collect().item(), len(schema)):
            return {"exceeded": limit}
        table = scan.collect().cast({cs.categorical() | cs.enum(): pl.String})
        # One long text, stored once, may stand in every row.
        lengths = (column.alias("text").str.len_bytes() for column in table if column.dtype == pl.String)
        if sum(each.cast(pl.Int64).sum() for each in lengths) > request["max_unpacked_mb"] * 2**20:
            return {"exceeded": "max_unpacked_mb"}
        table.write_ipc(request["target"])
    except pl.exceptions.PolarsError as error:
        return {
            "refusal": ["unreadable_file", f"The Parquet file is damaged ({quoted(error)}). Write it again."]
        }
    return {}


if __name__ == "__main__":
    serve(_unpack)
