"""Puts a finished output in its place, and recognises one that is already there.

A folder's manifest says which job made it. A single file gets a hidden receipt beside it, which
counts only while the file's size and time are those that it names.
"""

import json
import os
from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, ClassVar

from abtt.errors import DestinationExistsError, InputError, UsageError
from abtt.files.disk import sync, sync_tree
from abtt.files.location import Location
from abtt.files.tree import would_change
from abtt.formats.arrays.foreign_zarr import is_zarr
from abtt.store.manifest import MANIFEST, METADATA, is_store
from abtt.store.npz import load_map
from abtt.store.reader import Store
from abtt.store.workspace import Workspace

Record = dict[str, Any]
# Runs a function on each item, in parallel.
Spread = Callable[[Callable[[Any], Any], list[Any]], Any]


def receipt_of(result: Location) -> Location:
    return result.parent / f".{result.name}.abtt.json"


def _identity(file: Location) -> list[Any]:
    if file.is_local:
        status = file.path.stat()
        return [status.st_size, status.st_mtime_ns]  # both survive a rename
    return list(file.fingerprint().values())


def copy(pair: tuple[Location, Location]) -> None:
    source, target = pair
    fs, path = source.remote()
    target.parent.make_dir()
    fs.cp_file(path, target.remote()[1])


@dataclass(frozen=True)
class Destination(ABC):
    location: Location
    sidecars: tuple[str, ...] = ()  # the suffixes of the files that belong beside it
    kind: ClassVar[str] = "a Zarr store"  # the folders that it may replace

    def files_at(self, main: Location) -> list[Location]:
        return [main.parent / f"{main.name}{suffix}" for suffix in ("", *self.sidecars)]

    @abstractmethod
    def _read_record(self) -> Record | None: ...

    @abstractmethod
    def _may_replace_folder(self, workspace: Workspace) -> bool: ...

    @abstractmethod
    def publish(
        self, staged: Location, workspace: Workspace, record: Record, spread: Spread
    ) -> None:
        """Move `staged`, with its sidecars, into place."""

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
        if place.is_dir() and not self._may_replace_folder(workspace):
            raise DestinationExistsError(
                f"{place} is a folder that is not {self.kind}",
                "Choose another name. Even --overwrite does not replace such a folder.",
            )
        found = [file for file in self.files_at(place) if file.exists()]
        if not found or overwrite:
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

    def _set_aside(self, workspace: Workspace) -> None:
        workspace.mark_publishing()
        (workspace.root / "replaced").remove()
        with suppress(FileNotFoundError):
            os.replace(self.location.url, (workspace.root / "replaced").url)

    def _rename(self, staged: Location, workspace: Workspace, in_one_step: bool) -> None:
        if not in_one_step:
            self._set_aside(workspace)
        pairs = zip(self.files_at(staged), self.files_at(self.location), strict=True)
        for source, target in reversed(list(pairs)):
            os.replace(source.url, target.url)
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

    def _write_receipt(self, files: list[Location], record: Record, workspace: Workspace) -> None:
        receipt = {"format_version": 1, "files": list(map(_identity, files)), "record": record}
        self._receipt.write_bytes(json.dumps(receipt, indent=1).encode(), staging=workspace.root)

    def publish(
        self, staged: Location, workspace: Workspace, record: Record, spread: Spread
    ) -> None:
        """The old table goes first where there are sidecars: it must never meet new words."""
        sources, targets = self.files_at(staged), self.files_at(self.location)
        if self.location.is_local:
            for source in sources:
                sync_tree(source.path)
            self._write_receipt(sources, record, workspace)
            sync(self._receipt.path)
            self._rename(staged, workspace, in_one_step=not self.sidecars)
            return
        workspace.mark_publishing()
        self._receipt.remove()
        if self.sidecars:
            self.location.remove()
        for pair in reversed(list(zip(sources, targets, strict=True))):
            copy(pair)
        self._write_receipt(targets, record, workspace)


class TransformDestination(FileDestination):
    def refuse_harm_to(self, inputs: list[Location]) -> None:
        """With several sources and the transform's name forgotten, the last one takes its place."""
        super().refuse_harm_to(inputs)
        if self.location.exists() and self.location.size():
            try:
                load_map(self.location)
            except (InputError, UsageError):
                raise DestinationExistsError(
                    f"{self.location} exists and is not a transform",
                    "The last argument names the transform to write. Choose another name.",
                ) from None


class FolderDestination(Destination):
    # What makes the folder readable, in the order of writing. The last is the commit.
    marks: ClassVar[tuple[str, ...]]

    @abstractmethod
    def _is_same_kind(self, names: list[str]) -> bool: ...

    def _may_replace_folder(self, workspace: Workspace) -> bool:
        names = self.location.children()
        return not names or self._is_same_kind(names) or workspace.was_publishing()

    def publish(
        self, staged: Location, workspace: Workspace, record: Record, spread: Spread
    ) -> None:
        place, (*marks, manifest) = self.location, self.marks
        if place.is_local:
            sync_tree(staged.path)
            self._rename(staged, workspace, in_one_step=not place.exists())
            return
        # An object store cannot rename. What makes a folder readable goes first and comes last.
        workspace.mark_publishing()
        for name in reversed(self.marks):
            (place / name).remove()
        names = staged.files()
        for name in place.files().keys() - names.keys():
            (place / name).remove()
        spread(copy, [(staged / name, place / name) for name in names if name not in self.marks])
        workspace.confirm_held()
        for name in marks:
            copy((staged / name, place / name))
        if not (place / manifest).write_if_absent((staged / manifest).read_bytes()):
            raise DestinationExistsError(
                f"something else wrote {place / manifest} during the commit",
                "Check the result with abtt verify.",
            )


class StoreDestination(FolderDestination):
    marks = (*METADATA, MANIFEST)

    def _is_same_kind(self, names: list[str]) -> bool:
        return is_zarr(names) or is_store(self.location)

    def _read_record(self) -> Record | None:
        store = Store(self.location) if is_store(self.location) else None
        return store.manifest.provenance if store and store.is_complete() else None
