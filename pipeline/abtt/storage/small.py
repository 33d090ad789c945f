"""Small results that need no job, such as a saved transform, a report or a picture."""

from collections.abc import Iterable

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


def refuse_existing(location: Location, overwrite: bool) -> None:
    if location.is_dir() or (location.exists() and not overwrite):
        raise DestinationExistsError(
            f"{location} exists", "Choose another name, or replace a file with --overwrite."
        )
