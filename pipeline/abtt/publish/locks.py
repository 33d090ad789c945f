"""One run at a time for a destination, and never blocked by a dead one."""

import os
from contextlib import suppress

from abtt.errors import TemporaryError, UsageError
from abtt.storage import system
from abtt.storage.location import Location


class Busy(TemporaryError):
    """Another run holds the destination."""


def busy(dest: Location) -> Busy:
    return Busy(f"another run is writing {dest}", "Wait for it to finish, then try again.")


class FileLock:
    """The kernel drops this lock when its process dies."""

    def __init__(self, folder: Location, dest: Location) -> None:
        self._path = folder.path / "lock"
        self._dest = dest
        while not self._try():
            pass

    def _try(self) -> bool:
        """False if the last holder removed the file while we were taking it."""
        # Not its FileLock, which can fall back to a lock that outlives a killed process.
        from filelock import lock_descriptor

        self._path.parent.parent.mkdir(parents=True, exist_ok=True)
        try:
            with suppress(FileExistsError):
                self._path.parent.mkdir()
            self._descriptor = os.open(self._path, os.O_RDWR | os.O_CREAT, 0o666)
        except FileNotFoundError:
            if self._path.parent.is_symlink() or not os.access(self._path.parent.parent, os.W_OK):
                raise
            return False
        try:
            is_ours = lock_descriptor(self._descriptor, blocking=False)
        except OSError as error:
            os.close(self._descriptor)
            raise UsageError(
                f"the file system of {self._dest} has no file locks ({error.strerror})",
                "Write to another disk, or mount this one with locks (flock on Lustre).",
            ) from None
        if not is_ours:
            os.close(self._descriptor)
            raise busy(self._dest)
        if not (held := self.is_held()):
            os.close(self._descriptor)
        return held

    def is_held(self) -> bool:
        try:
            return os.path.samestat(os.fstat(self._descriptor), self._path.stat())
        except FileNotFoundError:
            return False

    def release(self) -> None:
        if self.is_held():
            system.delete_and_close(self._path, self._descriptor)
        else:
            os.close(self._descriptor)
        with suppress(OSError):
            self._path.parent.rmdir()
