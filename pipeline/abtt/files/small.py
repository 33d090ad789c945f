"""Small results that need no job, such as a saved transform, a report or a picture."""

from abtt.errors import DestinationExistsError
from abtt.files.failures import expected_failures
from abtt.files.location import Location


def write_whole(location: Location, data: bytes, overwrite: bool) -> None:
    """Write a small file so that it appears whole and synced, or not at all."""
    with expected_failures(location):
        refuse_existing(location, overwrite)
        location.parent.make_dir()
        location.write_bytes(data, synced=True)


def refuse_existing(location: Location, overwrite: bool) -> None:
    if location.is_dir() or (location.exists() and not overwrite):
        raise DestinationExistsError(
            f"{location} exists", "Choose another name, or replace a file with --overwrite."
        )
