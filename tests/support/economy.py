"""Leaves out work that no test can see. conftest.py imports it before NumPy, and so do forks."""

import functools
import gc
import os
import sys

import botocore.session

# Two test processes fill two cores, and an idle BLAS or OpenMP thread spins.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
os.environ.setdefault("OMP_NUM_THREADS", "1")

# Only a power cut would tell the difference. Windows keeps it, for its rules on who may sync.
if sys.platform != "win32":
    os.fsync = os.fstat

# The libraries' imports make millions of objects, and none of them is garbage.
gc.set_threshold(50_000, 20, 100)

# Each S3 client would read the same megabytes of JSON again, or ask whether this is EC2.
botocore.session.create_loader = functools.cache(botocore.session.create_loader)
os.environ["AWS_EC2_METADATA_DISABLED"] = "true"
