"""The three changes that a commit is made of: move, write and delete. On a disk, or remotely."""

import os
import uuid
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cached_property, partial
from typing import Any

from abtt.errors import TemporaryError
from abtt.storage import objects, system
from abtt.storage.location import Location
from abtt.storage.privacy import OPEN, make_dirs
from abtt.storage.together import AT_ONCE, together
from abtt.store.versioned import TOMBSTONE

OWN_PREFIX = "run-"
Move = tuple[Location, Location]  # from where, and to where
# Runs a function on each item, in parallel.
Spread = Callable[[Callable[[Any], Any], list[Any]], Any]


class Disk:
    """Each change is synced before the next begins. The lock cannot be lost here."""

    def __init__(self, work: Location, widest: int = OPEN) -> None:
        self._work, self._widest = work, widest

    def move(self, moves: Sequence[Move], spread: Spread | None = None) -> None:
        for source, target in moves:
            make_dirs(target.parent, self._widest)
            system.replace(source.url, target.url)
        self._sync_folders_of([target for _, target in moves])

    def write(self, target: Location, data: bytes) -> None:
        make_dirs(target.parent, self._widest)
        target.write_bytes(data, self._work, synced=True, mode=self._widest)

    def delete(self, targets: Sequence[Location]) -> None:
        for target in targets:
            target.remove()
            with suppress(OSError):
                os.removedirs(target.parent.url)  # if that leaves a partition empty
        self._sync_folders_of(targets)

    def _sync_folders_of(self, files: Sequence[Location]) -> None:
        for folder in {folder for file in files for folder in file.path.parents}:
            if folder.is_relative_to(self._work.parent.path) and folder.exists():
                system.sync(folder)


def _copy(pair: Move) -> str:
    try:
        return objects.copy(*pair)
    except FileNotFoundError:
        raise TemporaryError(
            f"the work file {pair[0]} was removed during the run", "Run the command again."
        ) from None


class Fence:
    """Changes to a remote destination that a stalled run cannot make once another has taken over.

    Checking the lease is not enough, since a run can stall between the check and the request. So
    every change is a copy from the run's own work, or the deletion of such a copy. A run that takes
    over first deletes that work, and the stalled run's copies then fail on any server.

    The lease is checked between staging a file and copying it: one that arrived after the takeover
    has escaped that deletion.
    """

    def __init__(self, work: Location, confirm_held: Callable[[], None]) -> None:
        self._own = work / f"{OWN_PREFIX}{uuid.uuid4().hex}"
        self._confirm_held = confirm_held

    def move(self, pairs: Sequence[Move], spread: Spread | None = None) -> None:
        """Copies from the job's folder, which a run of the same job shares, with the same bytes.

        They are made in the order given, unless they are spread.
        """
        if spread and pairs:
            self._confirm_held()
            groups = [pairs[start : start + AT_ONCE] for start in range(0, len(pairs), AT_ONCE)]
            spread(partial(together, _copy), groups)
        for pair in () if spread else pairs:
            self._confirm_held()
            _copy(pair)

    def _staged(self, data: bytes) -> Location:
        self._confirm_held()
        self._own.make_dir()
        (file := self._own / uuid.uuid4().hex).write_bytes(data)
        return file

    def write(self, target: Location, data: bytes) -> None:
        target.parent.make_dir()
        self.move([(self._staged(data), target)])

    @cached_property
    def _tombstone(self) -> Location:
        # A run that may not delete must find that out before it has replaced anything.
        self._confirm_held()
        objects.require_deleting(self._own)
        return self._staged(TOMBSTONE + f" ({self._own.name})\n".encode())

    def delete(self, targets: Sequence[Location]) -> None:
        """A condition on the old ETag would not do: a later result may hold the very same bytes."""
        for target in targets:
            tombstone = self._tombstone  # its first use stages it, so the check must follow
            self._confirm_held()
            objects.delete_if(target, _copy((tombstone, target)))
