"""A folder of parts as a destination: a Parquet data set, or a model's files.

Its manifest lies beside it, because polars refuses a folder that holds any other file.
"""

import re
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import ClassVar

from abtt.errors import DeniedError, DestinationExistsError, TemporaryError
from abtt.publish.changes import Spread
from abtt.publish.destination import Change, Destination, Record, StagedResult, stored_files
from abtt.publish.workspace import Workspace, current_receipt, receipt_of
from abtt.storage.location import Location
from abtt.store.versioned import JsonFormat

SUCCESS = "_SUCCESS"  # empty, and written last, as Spark's and Hadoop's readers expect
_LEFT_BY_READERS = re.compile(r"(.*/)?(\.DS_Store|Thumbs\.db|_SUCCESS)|\.")
FoundFiles = dict[str, tuple[int, str | None]]  # the size and stamp of each file, by its path


@dataclass(frozen=True)
class PartEntry:
    rows: int
    size: int
    hash: str
    stamp: str | None = None  # its modification time or ETag, for the quick check of a no-op
    source: str | None = None  # the size and version of the file that it mirrors
    dropped: int = 0
    nulls: int = 0
    # Ids, which release 2 did not note: of the source file's schema, and of the one it was given.
    own_schema: str | None = None
    given_schema: str | None = None


@dataclass(frozen=True)
class DatasetManifest:
    parts: dict[str, PartEntry]
    record: Record


_MANIFESTS = JsonFormat("abtt-dataset", 1, DatasetManifest, "Restore it from a copy.")


def is_left_by_readers(name: str) -> bool:
    return _LEFT_BY_READERS.fullmatch(name) is not None


def parts_in(folder: Location) -> FoundFiles:
    """A local stamp survives the renaming of the folder."""
    return {
        name: (file["size"], file["version"].split("-")[0] if folder.is_local else file["version"])
        for name, file in folder.listing().items()
        if not is_left_by_readers(name)
    }


def refuse_half_published(folder: Location) -> None:
    """Its parts would read as a whole table."""
    if re.fullmatch(r"https?://.*|hf://.*|\w+://[^/]*", folder.url):
        return  # no job writes to the web, to the hub, or to a whole bucket
    with suppress(DeniedError, PermissionError):  # a reader may be kept out of all beside it
        if Workspace(folder).was_publishing() and not (folder / SUCCESS).exists():
            raise TemporaryError(
                f"{folder} is being replaced, or the job that was replacing it has stopped",
                "Let that job finish, or run it again, and then try again.",
            )


class _FolderDestination(Destination):
    """The contents of its result are a `PartEntry` for each file's name."""

    own_files: ClassVar[tuple[str, ...]] = ()  # those that `prepare` adds

    def manifest(self) -> DatasetManifest | None:
        return _MANIFESTS.read(current_receipt(self.location))

    def _is_mark(self, name: str) -> bool:
        return name == SUCCESS

    def _read_record(self) -> Record | None:
        if not (manifest := self.manifest()):
            return None
        listed = {name: (part.size, part.stamp) for name, part in manifest.parts.items()}
        return manifest.record if listed == parts_in(self.location) else None

    def _may_replace_folder(self, workspace: Workspace) -> bool:
        """Only one that holds nothing but our own files: a lake looks just like a result."""
        manifest = self.manifest()
        foreign = parts_in(self.location).keys() - (manifest.parts if manifest else ())
        if any(name.startswith("_delta_log/") for name in foreign):
            raise DestinationExistsError(
                f"{self.location} is a Delta table", "Pass --to delta, or choose another name."
            )
        return not foreign or workspace.was_publishing()

    def change(self, result: StagedResult) -> Change:
        """The old parts go first, so that a reader never meets them beside new ones.

        In an update, each part changes in one step. The old manifest stays, so that it can resume.
        """
        old = sorted(stored_files(self.location), key=self._is_mark, reverse=True)
        stays = {*result.contents, *result.kept} if result.kept else ()
        removed = [self.location / name for name in old if name not in stays]
        if not result.is_update and (receipt := receipt_of(self.location)).exists():
            removed.insert(0, receipt)
        new = [*result.contents, *self.own_files]
        data = [name for name in new if not self._is_mark(name)]
        marks = [name for name in new if self._is_mark(name)]
        return Change(removed, self.moves(result, data), self.moves(result, marks))

    def seal(self, result: StagedResult, at: Location, workspace: Workspace) -> None:
        found, whole = parts_in(at), {**result.contents, **result.kept}
        if whole.keys() - found.keys():
            raise TemporaryError(f"{at} lost files during the run", "Run the command again.")
        parts = {n: replace(p, stamp=found[n][1]) for n, p in sorted(whole.items())}
        data = _MANIFESTS.encode(DatasetManifest(parts, result.record))
        workspace.storage.write(receipt_of(self.location), data)


class ModelFolderDestination(_FolderDestination):
    kind = "a model that abtt wrote"

    def _is_mark(self, name: str) -> bool:
        """A library would load a folder that lacks some of its other files, and say nothing."""
        return name == "config.cfg" or name.endswith(".safetensors")


class DatasetDestination(_FolderDestination):
    kind = "a data set that abtt wrote"
    own_files = (SUCCESS,)

    def _read_record(self) -> Record | None:
        record = super()._read_record()
        return record if record and (self.location / SUCCESS).exists() else None

    def refuse_unless_free(self, overwrite: bool, workspace: Workspace) -> None:
        super().refuse_unless_free(overwrite, workspace)
        place = self.location
        is_live = not (place.is_local or self.in_place) and place.is_dir() and self.found_parts()
        # One that a stopped job has left without its mark has no readers, and must be finished.
        if is_live and not (workspace.was_publishing() and not self.record()):
            raise DestinationExistsError(
                f"{place} can only be changed part by part, so its readers would miss or mix rows",
                "Write to a new place with --to delta or --keep-versions 3, which switch in one "
                "step. If nothing reads this folder meanwhile, pass --in-place.",
            )

    def found_parts(self) -> FoundFiles:
        return parts_in(self.location)

    def path_of(self, name: str, part: PartEntry) -> str:
        """Where in the destination a part lies, or will lie."""
        return name

    def new_parts(self, result: StagedResult) -> dict[str, PartEntry]:
        return dict(result.contents)

    def prepare(self, result: StagedResult, workspace: Workspace, spread: Spread) -> None:
        result.staged.make_dir()
        (result.staged / SUCCESS).write_bytes(b"", result.staged.parent)
