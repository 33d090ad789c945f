"""Local disks: free space, and getting bytes safely onto them."""

import os
import shutil
from functools import partial
from pathlib import Path
from typing import BinaryIO

from abtt.errors import TemporaryError, human_size
from abtt.storage import system
from abtt.storage.location import Location
from abtt.storage.together import together

_SYNCS_AT_ONCE = 16


def free_space(location: Location) -> int | None:
    """Bytes free where `location` would be written; None for remote storage."""
    if not location.is_local:
        return None
    existing = next(path for path in (location.path, *location.path.parents) if path.exists())
    return shutil.disk_usage(existing).free


def require_space(folder: Location, needed: int) -> None:
    """Refuse unless `folder` can grow to hold `needed` bytes."""
    free = free_space(folder)
    if free is None or needed <= free:
        return
    held = sum(system.bytes_on_disk(path.stat()) for path in folder.path.rglob("*"))
    if needed > free + held:
        raise TemporaryError(
            f"not enough disk space in {folder.parent}: the job needs about "
            f"{human_size(needed - held)}, and {human_size(free)} is free",
            "Free some space or write to another disk, then run the same command again.",
        )


def write_behind(file: BinaryIO) -> None:
    """Start writing this file to disk, and drop from the cache what has already got there.

    Called as a file grows, it leaves little for the final sync, and the output recycles a few
    pages of cache instead of pushing the source out of it.
    """
    file.flush()
    if hasattr(os, "posix_fadvise"):
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def sync_tree(root: Path) -> None:
    """Syncs that wait together share one commit of the file system's journal."""
    together(partial(system.sync, through_drive=False), root.rglob("*"), _SYNCS_AT_ONCE)
    system.sync(root)
