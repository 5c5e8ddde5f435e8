"""The HTTP API, the Postgres store and the command line."""

import ctypes
import os

# riskfit shares out the cores itself. OpenBLAS's own threads spin while they wait for a busy core, which
# slows small products badly. It reads this when it is loaded, so it is set before any import of numpy.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

# numpy asks for huge pages for arrays of 4 MB or more. A virtual machine gets them fresh from its host,
# which takes several times as long as reusing small pages, and longer than most work on such an array.
os.environ.setdefault("NUMPY_MADVISE_HUGEPAGE", "0")

# By default glibc maps each temporary array afresh, and gives each thread a heap of its own. The page faults
# then take as long as the arithmetic. The heap keeps what a report needs. mallopt(3) has these settings.
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_ARENA_MAX = -1, -3, -8
for _setting in {_M_TRIM_THRESHOLD: 2**27, _M_MMAP_THRESHOLD: 2**24, _M_ARENA_MAX: 1}.items():
    ctypes.CDLL(None).mallopt(*_setting)

# polars' allocator keeps what is freed for a second or more, which added half to the peak of work on a long
# table. It gives back at once a block past this size. polars reads this when it is loaded.
_EAGER = "oversize_threshold:262144"
if _EAGER not in (_allocator := os.environ.get("_RJEM_MALLOC_CONF", "")):
    os.environ["_RJEM_MALLOC_CONF"] = f"{_EAGER},{_allocator}".rstrip(",")
