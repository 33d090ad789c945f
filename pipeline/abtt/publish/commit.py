"""Puts a finished output in its place, and recognises one that is already there.

A folder's manifest says which job made it. A single file gets a hidden receipt beside it, which
counts only while the file's size and time are those that it names.
"""

import json
import os
import stat
from abc import ABC, abstractmethod
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, ClassVar, Self

from abtt.errors import DestinationExistsError, InputError, UsageError, keeps_work
from abtt.files import objects, system
from abtt.files.disk import sync_tree
from abtt.files.location import Location
from abtt.files.survey import surveyed
from abtt.files.system import sync
from abtt.files.tree import would_change
from abtt.formats.arrays.foreign_zarr import is_zarr
from abtt.formats.npz import load_map
from abtt.publish.fence import Spread
from abtt.publish.workspace import Workspace
from abtt.store.manifest import MANIFEST, METADATA, TRANSFORM, chunk_name, is_store, read_manifest
from abtt.store.reader import Store

Record = dict[str, Any]


def followed(place: Location) -> Location:
    """A destination that is a link stays one: what it leads to is written."""
    is_link = place.is_local and system.is_link(place.url)
    return Location.parse(os.path.realpath(place.url)) if is_link else place


def receipt_of(result: Location) -> Location:
    real = followed(result)
    return real.parent / f".{real.name}.abtt.json"


def _identity(file: Location) -> list[Any]:
    if file.is_local:
        status = file.path.stat()
        return [status.st_size, status.st_mtime_ns]  # both survive a rename
    return list(file.fingerprint().values())


def stored_files(folder: Location) -> list[str]:
    """Without the empty marker that S3's console makes for a folder."""
    return [name for name in objects.listing(folder) if name != "."]


def _give_permissions_of(old: Path, new: Path) -> None:
    """To a file, or to a folder and the files in it. A private result must stay private."""
    status = old.stat()
    if old.is_dir() and (sample := next(filter(Path.is_file, old.rglob("*")), None)):
        for file in filter(Path.is_file, new.rglob("*")):
            _give_permissions_of(sample, file)
    if hasattr(os, "chown") and status.st_gid != new.stat().st_gid:
        with suppress(PermissionError):
            os.chown(new, -1, status.st_gid)
    new.chmod(stat.S_IMODE(status.st_mode))


@dataclass(frozen=True)
class Destination(ABC):
    location: Location
    sidecars: tuple[str, ...] = ()  # the suffixes of the files that belong beside it
    kind: ClassVar[str] = "a Zarr store"  # the folders that it may replace

    def __post_init__(self) -> None:
        real = followed(self.location)
        if real != self.location and self.sidecars:
            raise UsageError(
                f"{self.location} is a link, and its words go in a file beside it",
                f"Write to {real} itself.",
            )
        object.__setattr__(self, "location", real)

    def files_at(self, main: Location) -> list[Location]:
        return [main.parent / f"{main.name}{suffix}" for suffix in ("", *self.sidecars)]

    def as_it_is_now(self) -> Self:
        """For several questions in a row, and never for publishing: it sees no later change."""
        files, receipt = self.files_at(self.location), receipt_of(self.location)
        return replace(self, location=surveyed(files, [receipt]))

    @abstractmethod
    def _read_record(self) -> Record | None: ...

    @abstractmethod
    def _may_replace_folder(self, workspace: Workspace) -> bool: ...

    @abstractmethod
    def publish(
        self, staged: Location, workspace: Workspace, record: Record, spread: Spread
    ) -> None:
        """Move `staged`, with its sidecars, into place."""

    def current(self) -> "Destination | None":
        """The result that readers get now."""
        return self

    def kept_transform(self) -> Location | None:
        """Where the transform of the current result would be."""
        return None

    def staging_folder(self, work: Location) -> Location:
        """Where the result is written, given the job's folder."""
        return work

    def finish_in_place(
        self, record: Record, earlier: "Destination | None", spread: Spread
    ) -> None:
        """In place of `publish`, for a result that was written where it stays."""
        return

    def record(self) -> Record | None:
        """The record of the run that made what is there, if that is still whole."""
        with suppress(FileNotFoundError, ValueError, TypeError, LookupError):
            return self._read_record()
        return None

    def refuse_harm_to(self, inputs: list[Location]) -> None:
        for source in inputs:
            if any(would_change(source, file) for file in self.files_at(self.location)):
                raise DestinationExistsError(
                    f"writing {self.location} would change the source {source}",
                    "Write to another place. Even --overwrite never touches a source.",
                )

    def refuse_unless_free(self, overwrite: bool, workspace: Workspace) -> None:
        place = self.location
        if (is_folder := place.is_dir()) and not self._may_replace_folder(workspace):
            raise DestinationExistsError(
                f"{place} is a folder that is not {self.kind}",
                "Choose another name. Even --overwrite does not replace such a folder.",
            )
        if overwrite or (is_folder and not stored_files(place)):
            return
        if not (found := [file for file in self.files_at(place) if file.exists()]):
            return
        # A local output arrives in one rename, so it is never our own unfinished work.
        is_whole = self.record() is not None
        unfinished = not (place.is_local and place in found) and not is_whole
        if not (unfinished and workspace.was_publishing()):
            why = (
                "it was made from another source, or version of it, or with other settings"
                if is_whole
                else "something else wrote it, or it has changed since"
            )
            raise DestinationExistsError(
                f"{found[0]} exists and is not this job's result: {why}",
                "Pass --overwrite to replace it, or choose another name.",
            )

    def _make_ready(self, staged: Location) -> None:
        """On a local disk, before it is renamed into place."""
        for new, old in zip(self.files_at(staged), self.files_at(self.location), strict=True):
            if old.path.exists() and old.path.is_dir() == new.path.is_dir():
                _give_permissions_of(old.path, new.path)
            sync_tree(new.path)
        # Before anything there changes, so that a refusal leaves the old result as it was.
        system.refuse_if_open(file.path for file in self.files_at(self.location))

    def _set_aside(self, workspace: Workspace) -> None:
        workspace.mark_publishing()
        (workspace.root / "replaced").remove()
        with suppress(FileNotFoundError):
            system.replace(self.location.url, (workspace.root / "replaced").url)

    def _rename(self, staged: Location, workspace: Workspace, in_one_step: bool) -> None:
        if not in_one_step:
            self._set_aside(workspace)
        pairs = zip(self.files_at(staged), self.files_at(self.location), strict=True)
        for source, target in reversed(list(pairs)):
            system.replace(source.url, target.url)
            sync(target.path.parent)


class FileDestination(Destination):
    @property
    def _receipt(self) -> Location:
        return receipt_of(self.location)

    def _read_record(self) -> Record | None:
        receipt = json.loads(self._receipt.read_bytes())
        unchanged = receipt["files"] == list(map(_identity, self.files_at(self.location)))
        return dict(receipt["record"]) if unchanged else None

    def _may_replace_folder(self, workspace: Workspace) -> bool:
        return False

    def _receipt_for(self, main: Location, record: Record) -> bytes:
        files = list(map(_identity, self.files_at(main)))
        return json.dumps(
            {"format_version": 1, "files": files, "record": record}, indent=1
        ).encode()

    def finish_in_place(self, record: Record, earlier: Destination | None, spread: Spread) -> None:
        self._receipt.write_bytes(self._receipt_for(self.location, record))

    def publish(
        self, staged: Location, workspace: Workspace, record: Record, spread: Spread
    ) -> None:
        """The old table goes first where there are sidecars: it must never meet new words."""
        place, fence = self.location, workspace.fence
        if place.is_local:
            self._make_ready(staged)
            self._receipt.write_bytes(self._receipt_for(staged, record), staging=workspace.root)
            sync(self._receipt.path)
            self._rename(staged, workspace, in_one_step=not self.sidecars)
            return
        workspace.mark_publishing()
        if self.sidecars:
            fence.delete(filter(Location.exists, [place]))
        fence.copy(list(zip(self.files_at(staged), self.files_at(place), strict=True))[::-1])
        fence.write(self._receipt, self._receipt_for(surveyed(self.files_at(place)), record))


class TransformDestination(FileDestination):
    def kept_transform(self) -> Location:
        return self.location

    def refuse_harm_to(self, inputs: list[Location]) -> None:
        """With several sources and the transform's name forgotten, the last one takes its place."""
        super().refuse_harm_to(inputs)
        if self.location.exists() and self.location.size():
            try:
                load_map(self.location)
            except (InputError, UsageError) as error:
                if keeps_work(error):  # it could not be read, which says nothing of what it is
                    raise
                raise DestinationExistsError(
                    f"{self.location} exists and is not a transform",
                    "The last argument names the transform to write. Choose another name.",
                ) from None


class StoreDestination(Destination):
    def kept_transform(self) -> Location:
        return self.location / TRANSFORM

    def _read_record(self) -> Record | None:
        store = Store(self.location) if is_store(self.location) else None
        return store.manifest.provenance if store and store.is_complete() else None

    def _may_replace_folder(self, workspace: Workspace) -> bool:
        place = self.location
        is_ours = is_zarr(place.children()) or is_store(place)
        return is_ours or not stored_files(place) or workspace.was_publishing()

    def publish(
        self, staged: Location, workspace: Workspace, record: Record, spread: Spread
    ) -> None:
        place, fence = self.location, workspace.fence
        if place.is_local:
            self._make_ready(staged)
            self._rename(staged, workspace, in_one_step=not place.exists())
            return
        # An object store cannot rename. What makes a store readable goes first and comes last.
        manifest, old = read_manifest(staged), stored_files(place)
        chunks = map(chunk_name, range(len(manifest.chunks)))
        data = [name for name in (*chunks, *manifest.files) if name not in METADATA]
        workspace.mark_publishing()
        fence.delete(place / name for name in (MANIFEST, *METADATA[::-1]) if name in old)
        fence.delete(place / name for name in sorted(set(old) - {*data, *METADATA, MANIFEST}))
        fence.copy([(staged / name, place / name) for name in data], spread)
        fence.copy([(staged / name, place / name) for name in METADATA])
        fence.write(place / MANIFEST, (staged / MANIFEST).read_bytes())
