"""What every question needs from a finished job."""

from collections.abc import Sequence

import numpy as np

from riskfit.arrays import Floats
from riskfit.draws import DrawReader
from riskfit.findings import Finding
from riskfit.jobs import Stored


def stored_draws(stored: Stored) -> DrawReader:
    """Returns a reader of a job's draws that loads only the columns asked for."""

    def read(names: Sequence[str]) -> Floats:
        # A frame's own `to_numpy` wakes polars' threads, which takes longer than copying a few columns.
        columns = [column.to_numpy() for column in stored.frame("draws", names).get_columns()]
        return np.array(columns) if columns else np.empty((0, 0))

    return read


def draw_count(stored: Stored) -> int:
    return int(stored.document("diagnostics")["draws"])


def fit_findings(stored: Stored) -> list[Finding]:
    return [Finding.model_validate(finding) for finding in stored.document("diagnostics")["findings"]]
