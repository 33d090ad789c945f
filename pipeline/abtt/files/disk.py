"""Local disks: free space, and getting bytes safely onto them."""

import os
import shutil
from pathlib import Path
from typing import BinaryIO

from abtt.errors import TemporaryError, human_size
from abtt.files.location import Location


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
    held = sum(path.stat().st_blocks * 512 for path in folder.path.rglob("*"))
    if needed > free + held:
        raise TemporaryError(
            f"not enough disk space in {folder.parent}: the job needs about "
            f"{human_size(needed - held)}, and {human_size(free)} is free",
            "Free some space or write to another disk, then run the same command again.",
        )


def start_writeback(file: BinaryIO, offset: int = 0, length: int = 0) -> None:
    """Have the kernel start writing now, so that the final sync finds little left to do."""
    file.flush()
    if hasattr(os, "posix_fadvise"):
        os.posix_fadvise(file.fileno(), offset, length, os.POSIX_FADV_DONTNEED)


def sync(path: Path) -> None:
    """Flush one file, or one folder's list of names, to the disk."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def sync_tree(root: Path) -> None:
    for path in (*root.rglob("*"), root):
        sync(path)
