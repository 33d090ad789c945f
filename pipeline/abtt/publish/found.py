"""What abtt wrote at a place, for a reader that is not told which kind of result it is."""

from abtt.files.location import Location
from abtt.formats.side.vocabulary import SIDECAR_SUFFIX
from abtt.publish.dataset import DatasetDestination
from abtt.publish.delta import DeltaDestination
from abtt.publish.delta_log import LOG
from abtt.publish.destination import Record, receipt_of
from abtt.publish.file import RECEIPTS, FileDestination


def folder_at(place: Location) -> DatasetDestination:
    is_delta = place.is_dir() and (place / LOG).exists()
    return (DeltaDestination if is_delta else DatasetDestination)(place)


def file_at(place: Location) -> FileDestination | None:
    """None if it has no receipt."""
    if not (receipt := RECEIPTS.read(receipt_of(place))):
        return None
    return FileDestination(place, (SIDECAR_SUFFIX,) * (len(receipt.files) - 1))


def record_at(place: Location) -> Record | None:
    """Of the run that wrote this file, or this folder that is no store."""
    if place.is_dir():
        return manifest.record if (manifest := folder_at(place).manifest()) else None
    return file.record() if (file := file_at(place)) else None
