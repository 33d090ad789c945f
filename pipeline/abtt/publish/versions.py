"""A destination that keeps several whole results, and a pointer to the current one.

A version is written in its own folder, which no reader looks at until the pointer names it.
"""

import logging
import shutil
from dataclasses import dataclass, field, replace

from abtt.errors import AbttError, DestinationExistsError
from abtt.publish.changes import Spread
from abtt.publish.destination import Destination, Record, StagedResult
from abtt.publish.links import share
from abtt.publish.workspace import Workspace, receipt_of
from abtt.storage import objects, system
from abtt.storage.disk import sync_tree
from abtt.storage.location import Location
from abtt.storage.privacy import OPEN, make_dirs, narrow
from abtt.store.manifest import TRANSFORM
from abtt.store.npz import transform_to_bytes
from abtt.store.pointer import POINTER, POINTERS, VERSION, Pointer, pointer_in

log = logging.getLogger(__name__)


def _number(name: str) -> int:
    return int(found[1]) if (found := VERSION.fullmatch(name)) else 0


@dataclass(frozen=True)
class VersionsDestination(Destination):
    inner: Destination = field(kw_only=True)  # stands for each version's own kind
    count: int = field(kw_only=True)
    replaces = False
    beside = None

    def current(self) -> Destination | None:
        pointer = pointer_in(self.location)
        return replace(self.inner, location=self.location / pointer.path) if pointer else None

    def kept_transforms(self) -> list[Location]:
        pointer = pointer_in(self.location)
        return [self.location / pointer.transform] if pointer and pointer.transform else []

    def place_of_transform(self, result: StagedResult) -> Location:
        return result.staged.parent / TRANSFORM

    def _read_record(self) -> Record | None:
        return current.record() if (current := self.current()) else None

    def _may_replace_folder(self, workspace: Workspace) -> bool:
        names = {name.partition("/")[0] for name in self.location.files()} - {"."}
        return all(map(_number, names))

    def refuse_unless_free(self, overwrite: bool, workspace: Workspace) -> None:
        """A new version replaces nothing, so it needs no --overwrite."""
        place = self.location
        if not place.exists() or pointer_in(place):
            return
        if not (place.is_dir() and self._may_replace_folder(workspace)):
            raise DestinationExistsError(
                f"{place} exists and is not a folder of versions",
                "With --keep-versions, choose a new name. Even --overwrite does not replace it.",
            )

    def staging_folder(self, work: Location) -> Location:
        """The folder that a stopped run of this job left, or one with the next number."""
        last = max(self.location.children(), key=_number, default="")
        pointer, suffix = pointer_in(self.location), work.name[:8]
        is_unlisted = _number(last) and not (pointer and last in pointer.versions)
        # One with a pointer of its own was finished. If it was gone back from, it may have readers.
        resumes = (
            is_unlisted and last.endswith(suffix) and not (self.location / last / POINTER).exists()
        )
        folder = self.location / (last if resumes else f"v{_number(last) + 1:06}-{suffix}")
        make_dirs(folder, work.parent.path.stat().st_mode & OPEN if work.is_local else OPEN)
        return folder

    def prepare(self, result: StagedResult, workspace: Workspace, spread: Spread) -> None:
        """Completes the version in its own folder, and clears the saved work out of that."""
        staged, folder = result.staged, result.staged.parent
        if folder.is_local:  # before the saved work is cleared away
            system.refuse_if_open([(self.location / POINTER).path])
        if result.transform:
            (folder / TRANSFORM).write_bytes(transform_to_bytes(result.transform))
        version, result = replace(self.inner, location=staged), replace(result, transform=None)
        version.prepare(result, workspace, spread)
        if result.kept and (earlier := self.current()):
            spread(share, [(earlier.location / name, staged / name) for name in result.kept])
        version.seal(result, staged, workspace)
        own = {file.name for file in (*version.files_at(staged), receipt_of(staged))} | {TRANSFORM}
        for name in set(folder.children()) - own:
            workspace.confirm_held()
            (folder / name).remove()

    def seal(self, result: StagedResult, at: Location, workspace: Workspace) -> None:
        folder, earlier = result.staged.parent, pointer_in(self.location)
        pointer = Pointer(
            f"{folder.name}/{result.staged.name}",
            f"{folder.name}/{TRANSFORM}" if result.transform else None,
            [*(earlier.versions if earlier else ()), folder.name][-self.count :],
        )
        (folder / POINTER).write_bytes(POINTERS.encode(pointer))  # to go back to this version with
        if folder.is_local:
            narrow(folder.path.rglob("*"), workspace.widest)
            shutil.copymode(self.location.path, folder.path)  # it holds no work any more
            sync_tree(folder.path)
        workspace.storage.write(self.location / POINTER, POINTERS.encode(pointer))
        self._remove_older(pointer, workspace)

    def _remove_older(self, pointer: Pointer, workspace: Workspace) -> None:
        """Only numbers below ours, which no later run writes to: so a stalled run harms none."""
        ours = _number(pointer.versions[-1])
        try:
            for name in self.location.children():
                if 0 < _number(name) < ours and name not in pointer.versions:
                    old = self.location / name
                    if old.is_s3:
                        objects.delete_listed(old, old.listing(), workspace.confirm_held)
                        continue
                    if old.is_local:  # a version that is being read stays whole
                        system.refuse_if_open([old.path])
                    old.remove()
        except (OSError, AbttError) as error:  # the next run tries again
            log.warning("an old version was not removed: %s", self.location.hide_secrets(error))
