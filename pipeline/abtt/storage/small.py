"""Small results that need no job, such as a saved transform, a report or a picture."""

import mmap
import shutil
from collections.abc import Iterable
from typing import IO, Any

from abtt.errors import DestinationExistsError
from abtt.storage.failures import expected_failures
from abtt.storage.location import Location
from abtt.storage.privacy import widest_mode


def write_whole(
    location: Location, data: bytes, overwrite: bool, sources: Iterable[Location] = ()
) -> None:
    """Write a small file so that it appears whole and synced, or not at all.

    It is no more open than the file that it replaces, or if it is new, than its `sources`.
    """
    with expected_failures(location):
        refuse_existing(location, overwrite)
        location.parent.make_dir()
        like = [location] if location.is_local and location.exists() else sources
        location.write_bytes(data, synced=True, mode=widest_mode(like, location))


def copy_whole(
    location: Location, file: IO[bytes], overwrite: bool, sources: Iterable[Location] = ()
) -> None:
    """The same for what was just written to a temporary file, which may not fit in memory."""
    size = file.tell()
    file.seek(0)
    if location.is_local or not size:
        mapped: Any = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) if size else b""
        write_whole(location, mapped, overwrite, sources)
        return
    with expected_failures(location):
        refuse_existing(location, overwrite)
        with location.create() as out:
            shutil.copyfileobj(file, out)


def refuse_existing(location: Location, overwrite: bool) -> None:
    if location.is_dir() or (location.exists() and not overwrite):
        raise DestinationExistsError(
            f"{location} exists", "Choose another name, or replace a file with --overwrite."
        )
