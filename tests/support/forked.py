"""Real processes that skip the imports: they are forked from one that has done them."""

import atexit
import multiprocessing
import os
import pkgutil
import runpy
import signal
import subprocess
import sys
import tempfile
from functools import cache
from pathlib import Path
from unittest import mock

CAN_FORK = sys.platform == "linux"
_READ_ON_USE = ("ABTT_", "AWS_", "DASK_")  # other variables may matter to an import


@cache
def context():
    if not CAN_FORK:
        return multiprocessing.get_context("spawn")
    from multiprocessing import forkserver

    forkserver.set_forkserver_preload(["support.warm"])
    with mock.patch.dict(os.environ, PYTHONPATH=os.pathsep.join(sys.path)):
        forkserver.ensure_running()
    return multiprocessing.get_context("forkserver")


def fork(function, *arguments, **options):
    process = context().Process(target=function, args=arguments, kwargs=options)
    process.start()
    return process


def run_job(clock, *arguments, **options):
    import abtt

    clock.install()
    try:
        abtt.run(*arguments, **options)
    except abtt.AbttError as error:
        sys.exit(error.exit_code)


def run_killed(target, *arguments, **options):
    """A job that kills its process as it enters MODULE:OWNER.FUNCTION."""
    import abtt

    assert callable(pkgutil.resolve_name(target))
    owner, _, name = target.rpartition(".")
    setattr(pkgutil.resolve_name(owner), name, lambda *_: os.kill(os.getpid(), signal.SIGKILL))
    abtt.run(*arguments, **options)


def a_fork_will_do(env=None, cwd=None, start_new_session=False, **others):
    return CAN_FORK and not others and all(name.startswith(_READ_ON_USE) for name in env or ())


def _run_python(arguments, environment, cwd, outputs, start_new_session):
    import dask

    if start_new_session:
        os.setsid()
    os.chdir(cwd)
    os.environ.clear()
    os.environ.update(environment)
    dask.config.refresh()
    for descriptor, path in enumerate(outputs, 1):
        os.dup2(os.open(path, os.O_WRONLY | os.O_APPEND | os.O_CREAT), descriptor)
    is_module = arguments[0] == "-m"
    sys.argv = arguments[1:] if is_module else arguments
    try:
        (runpy.run_module if is_module else runpy.run_path)(sys.argv[0], run_name="__main__")
    finally:
        atexit._run_exitfuncs()


class ForkedPython:
    """Stands in for the `Popen` of `python -m MODULE ...` or `python SCRIPT ...`."""

    def __init__(self, command, env=None, cwd=None, start_new_session=False, log=None):
        self.args = command
        self._folder = None if log else tempfile.TemporaryDirectory()
        self._outputs = [log or Path(self._folder.name, name) for name in ("out", "err")]
        place = os.environ | (env or {}), cwd or Path.cwd()
        self._process = fork(_run_python, command[1:], *place, self._outputs, start_new_session)
        self.pid = self._process.pid

    def poll(self):
        return self._process.exitcode

    returncode = property(poll)

    def wait(self, timeout=None):
        self._process.join(timeout)
        if self.returncode is None:
            raise subprocess.TimeoutExpired(self.args, timeout)
        return self.returncode

    def communicate(self, timeout=None):
        self.wait(timeout)
        with self._folder:
            return [path.read_text() if path.exists() else "" for path in self._outputs]

    def send_signal(self, number):
        if self.returncode is None:
            os.kill(self.pid, number)

    def kill(self):
        self._process.kill()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.wait()
