"""Runs the real command in a process of its own."""

import json
import os
import subprocess
import sys
from pathlib import Path

ABTT = [sys.executable, "-m", "abtt"]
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
    assert "Traceback" not in err, err
    assert code is None or process.returncode == code, err
    return subprocess.CompletedProcess(process.args, process.returncode, out, err)


def cli(*arguments, code=0, **options):
    return finish(start(*arguments, **options), code)


def result_of(*arguments, **options):
    return json.loads(cli(*arguments, "--json", **options).stdout)


def interrupted(function, call, signal, *arguments, **options):
    """Start the command; it sends itself `signal` as it enters `function` for the nth time."""
    return start(function, call, int(signal), *arguments, program=INTERRUPT, **options)
