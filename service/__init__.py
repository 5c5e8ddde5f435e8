"""The HTTP API, the Postgres store and the command line."""

import os

# riskfit shares out the cores itself. OpenBLAS's own threads spin while they wait for a busy core, which
# slows small products badly. It reads this when it is loaded, so it is set before any import of numpy.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
