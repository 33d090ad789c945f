"""What every kind of destination says of itself, so that one routine can publish to all."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, Self

from abtt.errors import DestinationExistsError, UsageError
from abtt.maths.affine import AffineMap
from abtt.publish.changes import Move, Spread
from abtt.publish.kept import KeptTransforms, kept_folder
from abtt.publish.workspace import Workspace, followed, receipt_of
from abtt.storage import objects
from abtt.storage.location import Location
from abtt.storage.survey import surveyed
from abtt.storage.tree import would_change
from abtt.store.manifest import TRANSFORM

Record = dict[str, Any]


def stored_files(folder: Location) -> list[str]:
    """Without the empty marker that S3's console makes for a folder."""
    return [name for name in objects.listing(folder) if name != "."]


def not_this_jobs(place: Location, is_whole: bool) -> DestinationExistsError:
    why = (
        "it was made from another source, or version of it, or with other settings"
        if is_whole
        else "something else wrote it, or it has changed since"
    )
    return DestinationExistsError(
        f"{place} exists and is not this job's result: {why}",
        "Pass --overwrite to replace it, or choose another name.",
    )


@dataclass(frozen=True)
class StagedResult:
    """A finished output, not yet in its place."""

    staged: Location
    record: Record
    contents: Any = None  # what its sink tells its kind of destination, such as a list of parts
    transform: AffineMap | None = None  # what made it, unless it is a plain copy
    # Its parts that the earlier result holds, and `staged` and `contents` do not.
    kept: Mapping[str, Any] = field(default_factory=dict)
    is_update: bool = False  # it goes on from the earlier result


@dataclass(frozen=True)
class Change:
    """Puts a result in place file by file, where one rename cannot. The order is that given."""

    removed: Sequence[Location] = ()  # first, whatever makes the old result readable
    data: Sequence[Move] = ()  # these may arrive in any order
    marks: Sequence[Move] = ()  # these make the new result readable


@dataclass(frozen=True)
class Destination:
    """Beside `_read_record`, a kind overrides whichever of the three steps of a commit it needs."""

    location: Location
    sidecars: tuple[str, ...] = ()  # the suffixes of the files that belong beside it
    in_place: bool = False  # the user lets a folder of parts be changed file by file
    kind: ClassVar[str] = "a Zarr store"  # the folders that it may replace
    replaces: ClassVar[bool] = True  # if not, each result is added beside the earlier ones

    def __post_init__(self) -> None:
        real = followed(self.location)
        if real != self.location and self.sidecars:
            raise UsageError(
                f"{self.location} is a link, and its words go in a file beside it",
                f"Write to {real} itself.",
            )
        object.__setattr__(self, "location", real)

    def prepare(self, result: StagedResult, workspace: Workspace, spread: Spread) -> None:
        """The first step: complete the result where it was written."""

    def change(self, result: StagedResult) -> Change:
        """The second step, unless a rename does it."""
        return Change()

    def seal(self, result: StagedResult, at: Location, workspace: Workspace) -> None:
        """The last step: record whose result it is. Until a rename, its files are `at` staging."""

    def _read_record(self) -> Record | None:
        return None

    def _may_replace_folder(self, workspace: Workspace) -> bool:
        return False

    def current(self) -> "Destination | None":
        """The result that readers get now."""
        return self

    def following(self, seen: "Destination") -> "Destination":
        """The one to publish to, for a run that began when it was as `seen`."""
        return self

    @property
    def beside(self) -> KeptTransforms | None:
        """None where the result holds its own transform."""
        return KeptTransforms(kept_folder(self.location))

    def kept_transforms(self) -> list[Location]:
        """Where the transform of the current result may be."""
        return self.beside.files() if self.beside else [self.location / TRANSFORM]

    def place_of_transform(self, result: StagedResult) -> Location:
        """Where that of a new result will be."""
        return self.beside.current if self.beside else self.location / TRANSFORM

    def staging_folder(self, work: Location) -> Location:
        """Where the result is written, given the job's folder."""
        return work

    def files_at(self, main: Location) -> list[Location]:
        return [main.parent / f"{main.name}{suffix}" for suffix in ("", *self.sidecars)]

    def moves(self, result: StagedResult, names: Iterable[str]) -> list[Move]:
        """For these files of a folder."""
        return [(result.staged / name, self.location / name) for name in names]

    def as_it_is_now(self) -> Self:
        """For several questions in a row, and never for publishing: it sees no later change."""
        files, receipt = self.files_at(self.location), receipt_of(self.location)
        hidden = [receipt.parent / receipt.name.removesuffix(".json"), receipt]
        return replace(self, location=surveyed(files, [*hidden, kept_folder(self.location)]))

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
            raise not_this_jobs(found[0], is_whole)
