"""What abtt wrote at a place, for a reader that is not told which kind of result it is."""

from abtt.errors import InputError, TemporaryError
from abtt.formats.delta.destination import DeltaDestination
from abtt.formats.delta.log import LOG
from abtt.publish.dataset import DatasetDestination, ModelFolderDestination
from abtt.publish.destination import Destination, Record
from abtt.publish.file import RECEIPTS, FileDestination
from abtt.publish.kept import id_in, transform_id_in
from abtt.publish.workspace import Workspace, current_receipt
from abtt.storage.failures import expected_failures
from abtt.storage.location import Location
from abtt.store.manifest import TRANSFORM, is_store
from abtt.store.pointer import VERSION, newest
from abtt.table.sidecar import SIDECAR_SUFFIX


def folder_at(place: Location) -> DatasetDestination:
    is_delta = place.is_dir() and (place / LOG).exists()
    return (DeltaDestination if is_delta else DatasetDestination)(place)


def file_at(place: Location) -> FileDestination | None:
    """None if it has no receipt."""
    if not (receipt := RECEIPTS.read(current_receipt(place))):
        return None
    return FileDestination(place, (SIDECAR_SUFFIX,) * (len(receipt.files) - 1))


def record_at(place: Location) -> Record | None:
    """Of the run that wrote this file, or this folder that is no store."""
    if place.is_dir():
        return manifest.record if (manifest := folder_at(place).manifest()) else None
    return file.record() if (file := file_at(place)) else None


def transform_file(given: Location) -> Location:
    """A result stands for the transform that made it. Anything else is given back as it is."""
    if given.is_http or (given.name.endswith(".npz") and not given.is_local):
        return given
    with expected_failures(given, reading=True):
        place = newest(given)
        is_in_version = VERSION.fullmatch(place.parent.name) and place.name.startswith("result")
        if is_in_version or is_store(place):
            if (file := (place.parent if is_in_version else place) / TRANSFORM).exists():
                return file
        elif dest := folder_at(place) if place.is_dir() else file_at(place):
            return _kept_for(dest)
    return given


def _kept_for(dest: Destination) -> Location:
    place, files = dest.location, dest.kept_transforms()
    record = dest.record() or ModelFolderDestination(place).record()
    if not record and Workspace(place).was_publishing():
        raise TemporaryError(
            f"{place} is being replaced, or the job that was replacing it has stopped",
            "Let that job finish, or run it again, and then try again.",
        )
    if files and not record:
        raise InputError(
            f"{place} has changed since abtt wrote it, so its transform is not known",
            f"If its vectors are the same, give {files[0]}.",
        )
    if wanted := transform_id_in(record):
        for file in files:
            if id_in(file) == wanted:
                return file
    if record and record["command"] != "fit":
        raise InputError(
            f"no transform is kept with {place}",
            "Give the file from abtt fit or --save-transform.",
        )
    return place
