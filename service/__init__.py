"""The HTTP API, the Postgres store and the command line."""

import os

# riskfit shares out the cores itself. OpenBLAS's own threads spin while they wait for a busy core, which
# slows small products badly. It reads this when it is loaded, so it is set before any import of numpy.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

# numpy asks for huge pages for arrays of 4 MB or more. A virtual machine gets them fresh from its host,
# which takes several times as long as reusing small pages, and longer than most work on such an array.
os.environ.setdefault("NUMPY_MADVISE_HUGEPAGE", "0")

# polars' allocator keeps what is freed for a second or more, which added half to the peak of work on a long
# table. It gives back at once a block past this size. polars reads this when it is loaded.
_EAGER = "oversize_threshold:262144"
if _EAGER not in (_allocator := os.environ.get("_RJEM_MALLOC_CONF", "")):
    os.environ["_RJEM_MALLOC_CONF"] = f"{_EAGER},{_allocator}".rstrip(",")
