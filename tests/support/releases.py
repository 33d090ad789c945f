"""Runs an earlier release's own code, taken from this clone's history."""

import io
import json
import subprocess
import sys
import tarfile
from pathlib import Path

from support.cli import finish, start
from support.needs import need

COMMITS = {1: "3ee1a67", 2: "7e12970"}
_RUN_EACH = """
import json, os, sys
import abtt.cli.main

assert abtt.__file__.startswith(os.environ["PYTHONPATH"])
for folder, command in json.loads(sys.argv[1]):
    os.chdir(folder)
    abtt.cli.main.abtt.main([*command.split(), "--quiet"], standalone_mode=False)
"""


class Release:
    def __init__(self, number, folder):
        command = ["git", "archive", COMMITS[number], "pipeline"]
        done = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True)
        need(done.returncode == 0, f"release {number} is not in this clone's history")
        with tarfile.open(fileobj=io.BytesIO(done.stdout)) as archive:
            archive.extractall(folder, filter="data")
        self._env = {"PYTHONPATH": str(Path(folder, "pipeline"))}

    def run(self, jobs, env=None):
        """Each job is a folder and a command. They share a process, which is slow to start."""
        listed, program = json.dumps(jobs, default=str), [sys.executable, "-c", _RUN_EACH]
        finish(start(listed, program=program, env=self._env | (env or {})))
