"""Runs the real command: in this process, in a fork or in a new Python, whichever will do."""

import json
import os
import subprocess
import sys
import threading
from pathlib import Path

from support.forked import ForkedPython, a_fork_will_do
from support.in_process import run_in_process

ABTT = [sys.executable, "-m", "abtt"]
PAUSE = 0  # in place of a signal: see interrupt.py
INTERRUPT = [sys.executable, str(Path(__file__).with_name("interrupt.py"))]


def start(*arguments, env=None, program=ABTT, fresh=False, **options):
    """In a process of its own. `fresh` starts a new interpreter even where a fork would do."""
    command = [*program, *map(str, arguments)]
    if program in (ABTT, INTERRUPT) and a_fork_will_do(env, **options) and not fresh:
        return ForkedPython(command, env, **options)
    return subprocess.Popen(
        command,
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


def cli(*arguments, code=0, **options):
    """Any option but `cwd`, or a cluster of its own, gets it a process."""
    may_set_signals = threading.current_thread() is threading.main_thread()
    if set(options) <= {"cwd"} and may_set_signals and "--workers" not in arguments:
        return _checked(run_in_process(arguments, **options), code)
    return finish(start(*arguments, **options), code)


def result_of(*arguments, **options):
    return json.loads(cli(*arguments, "--json", **options).stdout)


def interrupted(function, call, signal, *arguments, **options):
    """Start the command; it sends itself `signal` as it enters `function` for the nth time."""
    return start(function, call, int(signal), *arguments, program=INTERRUPT, **options)
