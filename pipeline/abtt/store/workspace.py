"""The hidden folder beside a destination in which its job is done."""

import os
import shutil
import tempfile
import uuid
import weakref
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from abtt.errors import AbttError, TemporaryError
from abtt.files.digest import digest
from abtt.files.location import Location
from abtt.store.locks import FileLock, Lease

_PUBLISHING = "publishing"


def cache_folder() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "abtt"


class Workspace:
    def __init__(self, dest: Location) -> None:
        self.dest = dest
        self.root = dest.parent / f".{dest.name}.abtt-work"
        self._lock: FileLock | Lease | None = None
        self._has_begun = False

    @property
    def spool(self) -> Location:
        """A folder on this machine, for sources that must be unpacked."""
        if self.root.is_local:
            return self.root / "spool"
        return Location.parse(cache_folder() / f"spool-{digest(self.dest.url.encode())}")

    @contextmanager
    def held(self, resumable: bool = True) -> Iterator[None]:
        """Lock the destination. The work is kept only if running again could finish it."""
        self._lock = lock = (FileLock if self.root.is_local else Lease)(self.root, self.dest)
        try:
            yield
        except BaseException as error:
            final = isinstance(error, AbttError) and not isinstance(error, TemporaryError)
            # A run refused before it began must not cost a stopped job its work.
            keep = not self._has_begun or (resumable and not final)
            # Trouble in tidying up must not hide the error that came first.
            with suppress(Exception):
                self._leave(lock, None if keep else (_PUBLISHING,))
            raise
        self._leave(lock, ())

    def _leave(self, lock: FileLock | Lease, spared: tuple[str, ...] | None) -> None:
        """With None, all the work is spared."""
        try:
            if lock.is_held():
                self.spool.remove()
                if spared is not None:
                    self._clear(*spared)
        finally:
            lock.release()

    def folder_for(self, key: str) -> Location:
        """The folder of the job with this key. Work left by any other job is dropped."""
        self._has_begun = True
        self._clear(key, _PUBLISHING, "spool")
        (self.root / key).make_dir()
        return self.root / key

    def _clear(self, *spared: str) -> None:
        for name in self.root.children():
            if name not in ("lock", *spared):
                (self.root / name).remove()

    def confirm_held(self) -> None:
        if self._lock is None or not self._lock.is_held():
            raise TemporaryError(
                f"this run lost its lock on {self.dest} while it was stalled", "Try again."
            )

    def mark_publishing(self) -> None:
        """Notes that whatever is incomplete at the destination from now on is our own doing."""
        (self.root / _PUBLISHING).write_bytes(b"")

    def was_publishing(self) -> bool:
        return (self.root / _PUBLISHING).exists()


class Scratch:
    """A temporary folder for work with no destination. It goes when this object does."""

    def __init__(self, parent: Location | None) -> None:
        if parent is None or parent.is_local:
            if parent is not None:
                parent.make_dir()
            path = tempfile.mkdtemp(prefix="abtt-", dir=parent.url if parent else None)
            self.folder = Location.parse(path)
            self.spool = self.folder / "spool"
        else:
            self.folder = parent / f"abtt-{uuid.uuid4().hex}"
            self.folder.make_dir()
            self.spool = Location.parse(tempfile.mkdtemp(prefix="abtt-"))
        self._discard = weakref.finalize(self, _discard, self.folder, self.spool, os.getpid())

    def close(self) -> None:
        self._discard()

    def __reduce__(self) -> tuple:
        # A copy on a worker owns nothing.
        return (tuple, ())


def _discard(folder: Location, spool: Location, owner: int) -> None:
    if os.getpid() == owner:
        shutil.rmtree(spool.url, ignore_errors=True)
        with suppress(Exception):
            folder.remove()
