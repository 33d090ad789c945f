"""The identity of a job, and the facts about the process that go into its record."""

import json
import platform
import re
import resource
import sys
import uuid
from contextlib import suppress
from importlib import metadata
from pathlib import Path
from typing import Any

from abtt.files.digest import digest
from abtt.version import __version__


def key_of(*facts: Any) -> str:
    return digest(json.dumps(facts, sort_keys=True).encode())


def job_key(command: str, prints: list[dict[str, Any]], settings: dict[str, Any]) -> str:
    """The same for two runs only if the result of one can stand for the other's."""
    known = bool(prints) and all(found["version"] for found in prints)
    return key_of(command, prints, settings) if known else uuid.uuid4().hex


def versions() -> dict[str, str]:
    libraries = {name: metadata.version(name) for name in ("dask", "numpy", "pyarrow", "zarr")}
    return {"abtt": __version__, "python": platform.python_version(), **libraries}


def peak_memory() -> int:
    """This process's peak resident bytes."""
    # On Linux, getrusage also counts what the parent held when it forked.
    with suppress(OSError):
        if found := re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text()):
            return 1024 * int(found[1])
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (
        1 if sys.platform == "darwin" else 1024
    )
