"""Real processes that skip the imports: they are forked from one that has done them."""

import atexit
import multiprocessing
import os
import pkgutil
import signal
import subprocess
import sys
import tempfile
from functools import cache
from pathlib import Path

CAN_FORK = sys.platform == "linux"
_IMPORTED = [
    "abtt.cli.main",
    "abtt.job.api",
    "abtt.sinks.parquet_rows",
    "dask.array",
    "s3fs",
    "zarr",
]


@cache
def _context():
    if not CAN_FORK:
        return multiprocessing.get_context("spawn")
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(_IMPORTED)
    return context


def fork(function, *arguments, **options):
    process = _context().Process(target=function, args=arguments, kwargs=options)
    process.start()
    return process


def run_job(lease_seconds, *arguments, **options):
    import abtt
    from abtt.publish import lease

    lease.HEARTBEAT_SECONDS, lease.LEASE_SECONDS = lease_seconds
    try:
        abtt.run(*arguments, **options)
    except abtt.AbttError as error:
        sys.exit(error.exit_code)


def run_killed(target, *arguments, **options):
    """A job that kills its process as it enters MODULE:OWNER.FUNCTION."""
    import abtt

    owner, _, name = target.rpartition(".")
    setattr(pkgutil.resolve_name(owner), name, lambda *_: os.kill(os.getpid(), signal.SIGKILL))
    abtt.run(*arguments, **options)


def _command(arguments, environment, cwd, folder):
    import dask

    from abtt.cli.main import main

    os.chdir(cwd)
    os.environ.clear()
    os.environ.update(environment)
    dask.config.refresh()
    for descriptor in (1, 2):
        os.dup2(os.open(Path(folder, str(descriptor)), os.O_WRONLY | os.O_CREAT), descriptor)
    sys.argv = ["abtt", *arguments]
    try:
        main()
    finally:
        atexit._run_exitfuncs()


def run_command(arguments, env=None, cwd=None):
    arguments = list(map(str, arguments))
    with tempfile.TemporaryDirectory() as folder:
        process = fork(_command, arguments, os.environ | (env or {}), cwd or Path.cwd(), folder)
        process.join(300)
        process.kill()
        out, err = (Path(folder, name).read_text() for name in "12")
    return subprocess.CompletedProcess(arguments, process.exitcode, out, err)
