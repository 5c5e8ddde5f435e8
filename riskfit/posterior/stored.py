"""What every question needs from a finished job."""

from collections.abc import Sequence

import numpy as np

from riskfit.arrays import Floats
from riskfit.draws import DrawReader
from riskfit.findings import Finding
from riskfit.jobs import Stored

_NAMES_AT_ONCE = 1024


def stored_draws(stored: Stored) -> DrawReader:
    """Returns a reader of a job's draws that loads only the columns asked for."""

    def read(names: Sequence[str]) -> Floats:
        values = np.empty((0, 0))
        # A part at a time, so that the store's columns and their copy are never both whole in memory.
        for start in range(0, len(names), _NAMES_AT_ONCE):
            frame = stored.frame("draws", names[start : start + _NAMES_AT_ONCE])
            if not start:
                values = np.empty((len(names), frame.height))
            # A frame's own `to_numpy` wakes polars' threads, which takes longer than copying a few columns.
            for at, column in enumerate(frame.get_columns(), start):
                values[at] = column.to_numpy()
        return values

    return read


def draw_count(stored: Stored) -> int:
    return int(stored.document("diagnostics")["draws"])


def fit_findings(stored: Stored) -> list[Finding]:
    return [Finding.model_validate(finding) for finding in stored.document("diagnostics")["findings"]]
