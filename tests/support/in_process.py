"""Runs the command in the test's own process, and undoes what it sets for a whole process."""

import contextlib
import contextvars
import io
import logging
import os
import signal
import subprocess
import sys
import warnings
from unittest import mock

from abtt.cli.main import main

_LOGGERS = ("", "abtt", "asyncio", "distributed", "distributed.client", "huggingface_hub")
_LOGGERS += ("matplotlib", "tornado")


@contextlib.contextmanager
def _new_logging():
    with contextlib.ExitStack() as stack:
        for logger in map(logging.getLogger, _LOGGERS):
            stack.callback(logger.setLevel, logger.level)
            kept = {"propagate": logger.propagate, "disabled": logger.disabled}
            stack.enter_context(mock.patch.multiple(logger, handlers=[], **kept))
        yield


@contextlib.contextmanager
def _signals_restored():
    with contextlib.ExitStack() as stack:
        for number in (signal.SIGINT, signal.SIGTERM):
            stack.callback(signal.signal, number, signal.getsignal(number))
        yield


@contextlib.contextmanager
def _warnings_printed():
    """As Python would print them, had pytest not taken them over."""
    with warnings.catch_warnings(record=True) as caught:
        for hidden in (DeprecationWarning, PendingDeprecationWarning, ResourceWarning):
            warnings.simplefilter("ignore", hidden)
        yield
    for found in caught:
        sys.stderr.write(f"{found.category.__name__}: {found.message}\n")


def _exit_code():
    try:
        contextvars.Context().run(main)
    except SystemExit as stop:
        return stop.code or 0
    return 0


def run_in_process(arguments, cwd=None):
    arguments = ["abtt", *map(str, arguments)]
    out, err = (io.TextIOWrapper(io.BytesIO(), "utf-8", "strict", "\n") for _ in range(2))
    with (
        mock.patch.multiple(sys, argv=arguments, stdout=out, stderr=err),
        mock.patch.dict(os.environ),
        contextlib.chdir(cwd or "."),
        _new_logging(),
        _signals_restored(),
        _warnings_printed(),
    ):
        code = _exit_code()
    texts = (stream.detach().getvalue().decode() for stream in (out, err))
    return subprocess.CompletedProcess(arguments, code, *texts)
