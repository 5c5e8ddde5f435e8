"""Celery workers: claim a job, run it, store the result."""

import service  # noqa: F401  (it limits the threads of OpenBLAS, which must precede any import of numpy)
