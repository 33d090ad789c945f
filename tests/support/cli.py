"""Runs the real command in a process of its own."""

import json
import os
import subprocess
import sys
from pathlib import Path

from support.forked import CAN_FORK, run_command

ABTT = [sys.executable, "-m", "abtt"]
PAUSE = 0  # in place of a signal: see interrupt.py
_READ_ON_USE = ("ABTT_", "AWS_", "DASK_")  # other variables may matter to an import
INTERRUPT = [sys.executable, str(Path(__file__).with_name("interrupt.py"))]


def start(*arguments, env=None, program=ABTT, **options):
    return subprocess.Popen(
        [*program, *map(str, arguments)],
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        env=os.environ | (env or {}),
        **options,
    )


def finish(process, code=0):
    try:
        out, err = process.communicate(timeout=300)
    finally:
        process.kill()
    return _checked(subprocess.CompletedProcess(process.args, process.returncode, out, err), code)


def _checked(done, code):
    assert "Traceback" not in done.stderr, done.stderr
    assert code is None or done.returncode == code, done.stderr
    return done


def cli(*arguments, code=0, fresh=False, **options):
    """`fresh` starts a new interpreter even where a fork would do."""
    names = [name for name in options.get("env") or () if not name.startswith(_READ_ON_USE)]
    is_plain = not names and set(options) <= {"env", "cwd"} and "--workers" not in arguments
    if CAN_FORK and is_plain and not fresh:
        return _checked(run_command(arguments, **options), code)
    return finish(start(*arguments, **options), code)


def result_of(*arguments, **options):
    return json.loads(cli(*arguments, "--json", **options).stdout)


def interrupted(function, call, signal, *arguments, **options):
    """Start the command; it sends itself `signal` as it enters `function` for the nth time."""
    return start(function, call, int(signal), *arguments, program=INTERRUPT, **options)
