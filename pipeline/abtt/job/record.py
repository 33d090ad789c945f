"""The identity of a job, and the facts about the process that go into its record."""

import json
import platform
import uuid
from importlib import metadata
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
