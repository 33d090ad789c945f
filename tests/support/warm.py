"""Imported once by the process that forked.py forks from, so that no fork has to do it."""

import gc
import importlib
import pkgutil

import botocore.session

import abtt
import support.economy  # noqa: F401

_LIBRARIES = [
    *("dask.array", "pandas", "pyarrow.compute", "pyarrow.parquet", "s3fs", "scipy.linalg", "zarr"),
    *("dask.cli", "distributed.cli.dask_scheduler", "distributed.cli.dask_worker"),
    *("pytest", "support.forked"),
]
_SLOW_AND_RARE = (
    "abtt.evaluation",
    "abtt.experiments",
    "abtt.export",
    "abtt.report",
    "abtt.sklearn",
)


def _import_everything():
    ours = (module.name for module in pkgutil.walk_packages(abtt.__path__, "abtt."))
    for name in (*_LIBRARIES, *ours):
        if not name.startswith((*_SLOW_AND_RARE, "abtt.__main__")):
            importlib.import_module(name)


def _read_the_description_of_s3():
    keys = {"aws_access_key_id": "none", "aws_secret_access_key": "none"}
    botocore.session.Session().create_client("s3", "us-east-1", **keys).close()


_import_everything()
_read_the_description_of_s3()
gc.freeze()  # a collection in a fork would copy every page
