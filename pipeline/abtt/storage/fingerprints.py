"""A file's or folder's size, and a version that changes with its content."""

import hashlib
import os
from pathlib import Path
from typing import Any

from abtt.storage import system

_VERSION_KEYS = (
    *("ETag", "etag", "generation", "blob_id"),
    *("LastModified", "last_modified", "mtime", "created"),
)


def local_fingerprint(path: str | Path) -> dict[str, Any]:
    # Copying tools restore mtime; nothing restores the time of the last change.
    status = os.stat(path)
    changed = system.changed_at(path, status)
    return {"size": status.st_size, "version": f"{status.st_mtime_ns}-{changed}"}


def remote_fingerprint(info: dict[str, Any]) -> dict[str, Any]:
    version = next((str(info[key]) for key in _VERSION_KEYS if info.get(key)), None)
    return {"size": info["size"], "version": version}


def combined_fingerprint(listing: dict[str, dict[str, Any]]) -> dict[str, Any]:
    summary = hashlib.sha256(ascii(listing).encode()).hexdigest()[:32]
    known = all(file["version"] for file in listing.values())
    size = sum(file["size"] for file in listing.values())
    return {"size": size, "version": summary if known else None}
