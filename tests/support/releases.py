"""The previous release's own code, taken from this clone's history."""

import io
import subprocess
import tarfile
from pathlib import Path

from support.needs import need

PREVIOUS = "01da765"  # 0.3.0


def previous_release(folder):
    """Unpacks it, and gives the folder for PYTHONPATH."""
    command = ["git", "archive", PREVIOUS, "pipeline"]
    done = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True)
    need(done.returncode == 0, "the previous release is not in this clone's history")
    with tarfile.open(fileobj=io.BytesIO(done.stdout)) as archive:
        archive.extractall(folder, filter="data")
    return Path(folder, "pipeline")
