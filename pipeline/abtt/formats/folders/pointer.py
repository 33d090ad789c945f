"""The small file that says which of a folder's versions is the current one."""

import json
from dataclasses import dataclass

import msgspec

from abtt.errors import InputError
from abtt.files.failures import expected_failures
from abtt.files.location import Location
from abtt.formats.models.model import is_hub_model

POINTER = "current.json"
FORMAT, FORMAT_VERSION = "abtt-versions", 1


@dataclass(frozen=True)
class Pointer:
    path: str  # of the current result, from the pointer's folder
    transform: str | None  # likewise
    versions: list[str]  # the folders that are kept; the current one is last

    def to_bytes(self) -> bytes:
        content = {"format": FORMAT, "format_version": FORMAT_VERSION, **vars(self)}
        return json.dumps(content, indent=1).encode() + b"\n"


def pointer_in(folder: Location) -> Pointer | None:
    file = folder / POINTER
    try:
        data = file.read_range(0, 1 << 20).tobytes()
    except (FileNotFoundError, NotADirectoryError):
        return None
    if FORMAT.encode() not in data:
        return None
    try:
        content = json.loads(data)
        is_newer = content["format_version"] > FORMAT_VERSION
        pointer = None if is_newer else msgspec.convert(content, Pointer)
        if pointer and not (
            pointer.path.startswith(f"{pointer.versions[-1]}/") and ".." not in pointer.path
        ):
            raise ValueError
    except (ValueError, TypeError, LookupError, msgspec.ValidationError):
        raise InputError(
            f"{file} is damaged", "Copy a version's own current.json over it."
        ) from None
    if is_newer:
        raise InputError(f"{file} has a format newer than this release reads", "Upgrade abtt.")
    return pointer


def newest(source: Location) -> Location:
    """The result in a folder of versions or in one version's folder, or else the source itself."""
    with expected_failures(source, reading=True):
        pointer = not is_hub_model(source) and source.is_dir() and pointer_in(source)
    if not pointer:
        return source
    is_one_version = source.name == pointer.versions[-1]
    return (source.parent if is_one_version else source) / pointer.path
