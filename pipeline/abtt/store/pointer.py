"""A folder of versions as it is read: their names, and the file that says which is current."""

import re
from dataclasses import dataclass

from abtt.storage.failures import expected_failures
from abtt.storage.location import Location
from abtt.store.versioned import JsonFormat

POINTER = "current.json"
VERSION = re.compile(r"v(\d{6,})-[0-9a-f]{8}")
_NAME = "abtt-versions"


@dataclass(frozen=True)
class Pointer:
    path: str  # of the current result, from the pointer's folder
    transform: str | None  # likewise
    versions: list[str]  # the folders that are kept; the current one is last

    def __post_init__(self) -> None:
        if not self.path.startswith(f"{self.versions[-1]}/") or ".." in self.path:
            raise ValueError("it leads out of its version")


POINTERS = JsonFormat(_NAME, 1, Pointer, "Copy a version's own current.json over it.")


def pointer_in(folder: Location) -> Pointer | None:
    """Another program's file of this name may be large, or not JSON."""
    try:
        data = (folder / POINTER).read_range(0, 1 << 20).tobytes()
    except (FileNotFoundError, NotADirectoryError):
        return None
    return POINTERS.decode(data, folder / POINTER) if _NAME.encode() in data else None


def newest(source: Location) -> Location:
    """The result in a folder of versions or in one version's folder, or else the source itself."""
    with expected_failures(source, reading=True):
        pointer = source.is_dir() and pointer_in(source)
    if not pointer:
        return source
    is_one_version = source.name == pointer.versions[-1]
    return (source.parent if is_one_version else source) / pointer.path
