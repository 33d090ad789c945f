"""Puts a finished output in its place, and recognises one that is already there.

A store's manifest says which job made it. A single file gets a hidden receipt beside it, which
counts only while the file's size and time are those that it names.
"""

import json
import os
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from abtt.errors import DestinationExistsError, InputError
from abtt.files.disk import sync, sync_tree
from abtt.files.location import Location
from abtt.formats.arrays.foreign_zarr import is_zarr
from abtt.formats.side.vocabulary import sidecar_of
from abtt.store.manifest import MANIFEST, METADATA, is_store
from abtt.store.reader import Store
from abtt.store.workspace import Workspace

Record = dict[str, Any]
# Runs a function on each item, in parallel.
Spread = Callable[[Callable[[Any], Any], list[Any]], Any]


def _identity(file: Location) -> list[Any]:
    if file.is_local:
        status = file.path.stat()
        return [status.st_size, status.st_mtime_ns]  # both survive a rename
    return list(file.fingerprint().values())


def _copy(pair: tuple[Location, Location]) -> None:
    source, target = pair
    fs, path = source.remote()
    target.parent.make_dir()
    fs.cp_file(path, target.remote()[1])


@dataclass(frozen=True)
class Destination:
    location: Location
    is_folder: bool = False
    has_sidecar: bool = False

    @property
    def _receipt(self) -> Location:
        return self.location.parent / f".{self.location.name}.abtt.json"

    @property
    def files(self) -> list[Location]:
        return [self.location, sidecar_of(self.location)][: 1 + self.has_sidecar]

    def record(self) -> Record | None:
        """The record of the run that made what is there, if that is still whole."""
        try:
            if self.is_folder:
                store = Store(self.location) if is_store(self.location) else None
                return store.manifest.provenance if store and store.is_complete() else None
            receipt = json.loads(self._receipt.read_bytes())
            unchanged = receipt["files"] == [_identity(file) for file in self.files]
            return dict(receipt["record"]) if unchanged else None
        except (FileNotFoundError, InputError, ValueError, TypeError, LookupError):
            return None

    def refuse_harm_to(self, inputs: list[Location]) -> None:
        for source in inputs:
            if any(f.contains(source) or source.contains(f) for f in self.files):
                raise DestinationExistsError(
                    f"writing {self.location} would change the source {source}",
                    "Write to another place. Even --overwrite never touches a source.",
                )

    def refuse_unless_free(self, overwrite: bool, workspace: Workspace) -> None:
        place = self.location
        if place.is_dir() and (not self.is_folder or (names := place.children())):
            ours = self.is_folder and (is_zarr(names) or is_store(place))
            if not ours and not (self.is_folder and workspace.was_publishing()):
                raise DestinationExistsError(
                    f"{place} is a folder that is not a Zarr store",
                    "Choose another name. Even --overwrite does not replace such a folder.",
                )
        found = [file for file in self.files if file.exists()]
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

    def publish(
        self, staged: Location, workspace: Workspace, record: Record, spread: Spread
    ) -> None:
        """Move `staged`, with its sidecar, into place."""
        workspace.confirm_held()
        sources = [staged, sidecar_of(staged)][: len(self.files)]
        if self.location.is_local:
            self._rename(sources, workspace, record)
        elif self.is_folder:
            self._copy_store(staged, workspace, spread)
        else:
            workspace.mark_publishing()
            self._receipt.remove()
            if self.has_sidecar:
                self.location.remove()
            for pair in reversed(list(zip(sources, self.files, strict=True))):
                _copy(pair)
            self._write_receipt(self.files, record, workspace)

    def _write_receipt(self, files: list[Location], record: Record, workspace: Workspace) -> None:
        receipt = {"format_version": 1, "files": list(map(_identity, files)), "record": record}
        self._receipt.write_bytes(json.dumps(receipt, indent=1).encode(), staging=workspace.root)

    def _rename(self, sources: list[Location], workspace: Workspace, record: Record) -> None:
        for source in sources:
            sync_tree(source.path)
        if not self.is_folder:
            self._write_receipt(sources, record, workspace)
            sync(self._receipt.path)
        # A folder cannot be renamed over, and an old table must never meet a new vocabulary.
        if self.location.exists() and (
            self.is_folder or self.has_sidecar or self.location.is_dir()
        ):
            (workspace.root / "replaced").remove()
            workspace.mark_publishing()
            os.replace(self.location.url, (workspace.root / "replaced").url)
        if self.has_sidecar:
            workspace.mark_publishing()
        for source, target in reversed(list(zip(sources, self.files, strict=True))):
            os.replace(source.url, target.url)
            sync(target.path.parent)

    def _copy_store(self, staged: Location, workspace: Workspace, spread: Spread) -> None:
        """An object store cannot rename. What makes a store readable goes first and comes last."""
        place, last = self.location, (*METADATA, MANIFEST)
        workspace.mark_publishing()
        for name in reversed(last):
            (place / name).remove()
        names = staged.files()
        for name in place.files().keys() - names.keys():
            (place / name).remove()
        spread(_copy, [(staged / name, place / name) for name in names if name not in last])
        workspace.confirm_held()
        for name in METADATA:
            _copy((staged / name, place / name))
        if not (place / MANIFEST).write_if_absent((staged / MANIFEST).read_bytes()):
            raise DestinationExistsError(
                f"something else wrote {place / MANIFEST} during the commit",
                "Check the store with abtt verify.",
            )
