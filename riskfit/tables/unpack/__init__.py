"""Programs that open a packed file in a process of their own.

A workbook or Parquet file of a few kilobytes can make its reader ask for terabytes, and a Rust library that
is refused memory ends the process. Each program takes a JSON request as its argument, writes the cells to
`target`, and prints a JSON answer: `{"refusal": [code, detail]}`, `{"exceeded": limit}` or facts of its own.
"""

import json
import resource
import sys
from collections.abc import Callable
from typing import Any


def exceeded_limit(request: dict[str, Any], rows: int, columns: int) -> str | None:
    counts = {"max_rows": rows, "max_columns": columns, "max_cells": rows * columns}
    return next((limit for limit, count in counts.items() if count > request[limit]), None)


def serve(unpack: Callable[[dict[str, Any]], dict[str, Any]]) -> None:
    request = json.loads(sys.argv[1])
    for limit, most in (
        (resource.RLIMIT_DATA, request["memory"]),
        (resource.RLIMIT_CPU, request["seconds"]),
        (resource.RLIMIT_FSIZE, request["memory"]),
        (resource.RLIMIT_CORE, 0),
    ):
        ceiling = resource.getrlimit(limit)[1]
        resource.setrlimit(
            limit, (most if ceiling == resource.RLIM_INFINITY else min(most, ceiling), ceiling)
        )
    print(json.dumps(unpack(request)))
