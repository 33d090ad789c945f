"""A destination that keeps several whole results, and a pointer to the current one.

A version is written in its own folder, which no reader looks at until the pointer names it.
"""

import logging
import re
from dataclasses import dataclass, field, replace

from abtt.errors import AbttError, DestinationExistsError
from abtt.files import objects, system
from abtt.files.disk import sync_tree
from abtt.files.location import Location
from abtt.files.system import sync
from abtt.formats.folders.pointer import POINTER, Pointer, pointer_in
from abtt.publish.commit import Destination, Record, receipt_of
from abtt.publish.fence import Spread
from abtt.publish.workspace import Workspace
from abtt.store.manifest import TRANSFORM

log = logging.getLogger(__name__)

_VERSION = re.compile(r"v(\d{6,})-[0-9a-f]{8}")


def without_version(path: str) -> str:
    """The same for each version's result in one folder."""
    return _VERSION.sub("", path)


def _number(name: str) -> int:
    return int(found[1]) if (found := _VERSION.fullmatch(name)) else 0


@dataclass(frozen=True)
class VersionsDestination(Destination):
    inner: Destination = field(kw_only=True)  # stands for each version's own kind
    count: int = field(kw_only=True)

    def current(self) -> Destination | None:
        pointer = pointer_in(self.location)
        return replace(self.inner, location=self.location / pointer.path) if pointer else None

    def kept_transform(self) -> Location | None:
        pointer = pointer_in(self.location)
        return self.location / pointer.transform if pointer and pointer.transform else None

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
        folder.make_dir()
        return folder

    def publish(
        self, staged: Location, workspace: Workspace, record: Record, spread: Spread
    ) -> None:
        folder, earlier = staged.parent, pointer_in(self.location)
        if folder.is_local:  # before the saved work is cleared away
            system.refuse_if_open([(self.location / POINTER).path])
        result = replace(self.inner, location=staged)
        result.finish_in_place(record, self.current(), spread)
        own = {file.name for file in (*result.files_at(staged), receipt_of(staged))} | {TRANSFORM}
        names = folder.children()
        for name in set(names) - own:
            workspace.confirm_held()
            (folder / name).remove()
        pointer = Pointer(
            f"{folder.name}/{staged.name}",
            f"{folder.name}/{TRANSFORM}" if TRANSFORM in names else None,
            [*(earlier.versions if earlier else ()), folder.name][-self.count :],
        )
        (folder / POINTER).write_bytes(pointer.to_bytes())  # to go back to this version with
        if folder.is_local:
            sync_tree(folder.path)
            with (self.location / POINTER).create(staging=folder) as file:
                file.write(pointer.to_bytes())
                file.flush()
                system.sync_descriptor(file.fileno())
            sync(self.location.path)
        else:
            workspace.fence.write(self.location / POINTER, pointer.to_bytes())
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
