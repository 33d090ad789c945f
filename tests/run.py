"""Installs the project and its test tools into .venv, then runs the tests.

Arguments go to pytest.
"""

import os
import subprocess
import sys
from pathlib import Path

root = Path(__file__).resolve().parents[1]
python = root / ".venv" / ("Scripts/python.exe" if os.name == "nt" else "bin/python")
steps = [
    [python, "-m", "pip", "install", "--quiet", "--editable", ".[test]"],
    [python, "-m", "pytest", "-q", "-n", "2", "--dist", "loadgroup", *sys.argv[1:]],
]
if not python.exists():
    steps.insert(0, [sys.executable, "-m", "venv", ".venv"])
# The tests start many processes, and each would compile the package and the tests again.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
for step in steps:
    if code := subprocess.call(step, cwd=root):
        sys.exit(code)
