"""A Parquet data set as a result: its manifest, and its commit.

The manifest lies beside the folder, because polars refuses a folder that holds any other file.
"""

import json
import os
import re
import shutil
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

import msgspec

from abtt.errors import DeniedError, InputError, TemporaryError
from abtt.files import objects, system
from abtt.files.location import Location
from abtt.files.system import sync
from abtt.publish.commit import Destination, Record, receipt_of, stored_files
from abtt.publish.fence import TOMBSTONE, Spread
from abtt.publish.workspace import Workspace
from abtt.store.manifest import TRANSFORM

FORMAT, FORMAT_VERSION = "abtt-dataset", 1
SUCCESS = "_SUCCESS"  # empty, and written last, as Spark's and Hadoop's readers expect
STAGED_MANIFEST = "manifest.json"
_LEFT_BY_READERS = re.compile(r"(.*/)?(\.DS_Store|Thumbs\.db|_SUCCESS)|\.")


@dataclass(frozen=True)
class PartEntry:
    rows: int
    size: int
    hash: str
    stamp: str | None = None  # its modification time or ETag, for the quick check of a no-op
    source: str | None = None  # the size and version of the file that it mirrors
    dropped: int = 0
    nulls: int = 0


@dataclass(frozen=True)
class DatasetManifest:
    parts: dict[str, PartEntry]
    record: dict[str, Any]
    format: str = field(default=FORMAT, kw_only=True)
    format_version: int = field(default=FORMAT_VERSION, kw_only=True)

    def stamped(self, folder: Location) -> "DatasetManifest":
        found = parts_in(folder)
        stamps = {name: found[name][1] if name in found else None for name in self.parts}
        return replace(self, parts={n: replace(p, stamp=stamps[n]) for n, p in self.parts.items()})

    def to_bytes(self) -> bytes:
        return json.dumps(msgspec.to_builtins(self), indent=1).encode()


def _decoded(file: Location) -> DatasetManifest | None:
    try:
        data = file.read_bytes()
        content = {} if data.startswith(TOMBSTONE) else json.loads(data)
        if content.get("format") != FORMAT:
            return None
        if (version := content["format_version"]) <= FORMAT_VERSION:
            return msgspec.convert(content, DatasetManifest)
    except FileNotFoundError:
        return None
    except (ValueError, TypeError, LookupError, AttributeError, msgspec.ValidationError):
        raise InputError(f"{file} is damaged", "Restore it from a copy.") from None
    raise InputError(
        f"{file} has format version {version}, newer than this release reads", "Upgrade abtt."
    )


def manifest_of(folder: Location) -> DatasetManifest | None:
    return _decoded(receipt_of(folder))


def is_left_by_readers(name: str) -> bool:
    return _LEFT_BY_READERS.fullmatch(name) is not None


def parts_in(folder: Location) -> dict[str, tuple[int, str | None]]:
    """The size and stamp of each file. A local stamp survives the renaming of the folder."""
    return {
        name: (file["size"], file["version"].split("-")[0] if folder.is_local else file["version"])
        for name, file in folder.listing().items()
        if not is_left_by_readers(name)
    }


def kept_folder(result: Location) -> Location:
    """What one --incremental refit keeps for the next. Deleting it costs only time."""
    return result.parent / f".{result.name}.abtt-kept"


def refuse_half_published(folder: Location) -> None:
    """Its parts would read as a whole table."""
    if re.fullmatch(r"hf://.*|\w+://[^/]*", folder.url):
        return  # no job writes to the hub, or to a whole bucket
    with suppress(DeniedError):  # a reader may be kept out of all that lies beside the folder
        if Workspace(folder).was_publishing() and not (folder / SUCCESS).exists():
            raise TemporaryError(
                f"{folder} is being replaced, or the job that was replacing it has stopped",
                "Let that job finish, or run it again, and then try again.",
            )


def staged_manifest(staged: Location) -> DatasetManifest:
    """Only the parts that are kept from the earlier result have a stamp yet."""
    if not (manifest := _decoded(staged.parent / STAGED_MANIFEST)):
        raise TemporaryError(f"{staged} lost files during the run", "Run the command again.")
    return manifest


def _share(pair: tuple[Location, Location]) -> None:
    """Parts are never changed in place, so on a disk two versions can hold one file."""
    source, target = pair
    if not source.is_local:
        objects.copy(source, target)
        return
    target.parent.make_dir()
    target.remove()
    try:
        os.link(source.url, target.url)
    except OSError:
        shutil.copy2(source.url, target.url)


class DatasetDestination(Destination):
    kind = "a data set that abtt wrote"

    def _read_record(self) -> Record | None:
        if not (manifest := manifest_of(self.location)):
            return None
        listed = {name: (part.size, part.stamp) for name, part in manifest.parts.items()}
        is_whole = listed == parts_in(self.location) and (self.location / SUCCESS).exists()
        return manifest.record if is_whole else None

    def _may_replace_folder(self, workspace: Workspace) -> bool:
        """Only one that holds nothing but our own files: a lake looks just like a result."""
        manifest = manifest_of(self.location)
        foreign = parts_in(self.location).keys() - (manifest.parts if manifest else ())
        return not foreign or workspace.was_publishing()

    def publish(
        self, staged: Location, workspace: Workspace, record: Record, spread: Spread
    ) -> None:
        """The old parts go first, so that a reader never meets them beside new ones."""
        place, receipt, fence = self.location, receipt_of(self.location), workspace.fence
        manifest = staged_manifest(staged)
        if any(part.stamp for part in manifest.parts.values()):
            self._update(staged, manifest, workspace, spread)
            return
        if place.is_local:
            self._make_ready(staged)
            system.refuse_if_open([receipt.path])
            self._set_aside(workspace)
            receipt.write_bytes(manifest.stamped(staged).to_bytes(), staging=workspace.root)
            sync(receipt.path)
            system.replace(staged.url, place.url)
            sync(place.path.parent)
            return
        workspace.mark_publishing()
        old = sorted(stored_files(place), key=lambda name: name != SUCCESS)
        fence.delete([*filter(Location.exists, [receipt]), *(place / name for name in old)])
        fence.copy([(staged / name, place / name) for name in manifest.parts], spread)
        fence.write(place / SUCCESS, b"")
        fence.write(receipt, manifest.stamped(place).to_bytes())

    def _update(
        self, staged: Location, manifest: DatasetManifest, workspace: Workspace, spread: Spread
    ) -> None:
        """Each part changes in one step. The old manifest stays, so a stopped update resumes."""
        place, receipt, fence = self.location, receipt_of(self.location), workspace.fence
        new = [(staged / name, place / name) for name, p in manifest.parts.items() if not p.stamp]
        gone = [place / name for name in sorted(parts_in(place).keys() - manifest.parts.keys())]
        workspace.mark_publishing()
        if not place.is_local:
            fence.delete([place / SUCCESS, *gone])
            fence.copy(new, spread)
            fence.write(place / SUCCESS, b"")
            fence.write(receipt, manifest.stamped(place).to_bytes())
            return
        self._make_ready(staged)
        for file in (place / SUCCESS, *gone):
            file.remove()
            with suppress(OSError):
                if file.parent != place:
                    os.removedirs(file.parent.url)  # if that leaves a partition empty
        for source, target in (*new, (staged / SUCCESS, place / SUCCESS)):
            target.parent.make_dir()
            system.replace(source.url, target.url)
        changed = (file.path.parents for file in (*gone, *(target for _, target in new)))
        for folder in {folder for parents in changed for folder in parents}:
            if folder.is_relative_to(place.path) and folder.exists():
                sync(folder)
        receipt.write_bytes(manifest.stamped(place).to_bytes(), staging=workspace.root)
        sync(receipt.path)

    def kept_transform(self) -> Location:
        return kept_folder(self.location) / TRANSFORM

    def finish_in_place(self, record: Record, earlier: Destination | None, spread: Spread) -> None:
        place, manifest = self.location, staged_manifest(self.location)
        kept = [name for name, part in manifest.parts.items() if part.stamp]
        if kept and earlier:
            spread(_share, [(earlier.location / name, place / name) for name in kept])
        receipt_of(place).write_bytes(manifest.stamped(place).to_bytes())
