"""With this folder on PYTHONPATH, a process of the service also finds the analysis in `analyses/`."""

from pathlib import Path

import riskfit.analyses

riskfit.analyses.__path__.append(str(Path(__file__).parent / "analyses"))
