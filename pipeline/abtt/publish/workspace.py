"""The hidden folder beside a destination in which its job is done."""

import logging
import os
import shutil
import tempfile
import uuid
import weakref
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path

from abtt.errors import AbttError, TemporaryError, keeps_work
from abtt.publish.changes import OWN_PREFIX, Disk, Fence
from abtt.publish.lease import Lease
from abtt.publish.locks import FileLock
from abtt.storage import objects, system
from abtt.storage.digest import digest
from abtt.storage.location import Location
from abtt.storage.privacy import OPEN, narrow, widest_mode
from abtt.storage.probe import require_fit_for_jobs
from abtt.table.sidecar import sidecar_of

log = logging.getLogger(__name__)

_PUBLISHING = "publishing"


def cache_folder() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "abtt"


def followed(place: Location) -> Location:
    """A destination that is a link stays one: what it leads to is written."""
    is_link = place.is_local and system.is_link(place.url)
    return Location.parse(os.path.realpath(place.url)) if is_link else place


def receipt_of(result: Location) -> Location:
    real = followed(result)
    return real.parent / f".{real.name}.abtt.json"


def current_receipt(result: Location) -> Location:
    """On a disk, a new receipt comes a moment before its result. Until then the old one counts."""
    return Workspace(followed(result)).receipt_set_aside() or receipt_of(result)


class Workspace:
    def __init__(self, dest: Location, sources: Sequence[Location] = ()) -> None:
        self.dest, self.sources = dest, [*sources, *map(sidecar_of, sources)]
        self.root = dest.parent / f".{dest.name}.abtt-work"
        self.replaced, self._aside = self.root / "replaced", self.root / "aside"
        self.widest = OPEN  # the mode of what it publishes; known once it is held
        self.storage = Disk(self.root) if dest.is_local else Fence(self.root, self.confirm_held)
        self._lock: FileLock | Lease | None = None
        self._has_begun = False
        self._is_empty = False  # but for the lock; known only on S3

    @property
    def spool(self) -> Location:
        """A folder on this machine, for sources that must be unpacked."""
        if self.root.is_local:
            return self.root / "spool"
        return Location.parse(cache_folder() / f"spool-{digest(self.dest.url.encode())}")

    @contextmanager
    def held(self, resumable: bool = True) -> Iterator[None]:
        """Lock the destination. The work is kept unless the input itself proved to be bad."""
        require_fit_for_jobs(self.root, self.dest)
        self._lock = lock = (FileLock if self.root.is_local else Lease)(self.root, self.dest)
        try:
            if not self.root.is_local:
                self._fence_off_earlier_runs()
            self._go_back()
            self._keep_private()
            yield
        except BaseException as error:
            # A run refused before it began must not cost a stopped job its work.
            is_final = isinstance(error, AbttError) and not keeps_work(error)
            keep = not self._has_begun or (resumable and not is_final)
            was_held = True
            # Trouble in tidying up must not hide the error that came first.
            with suppress(Exception):
                was_held = lock.is_held()
                self._leave(lock, None if keep else (_PUBLISHING,))
            if isinstance(error, Exception) and not was_held:
                raise self._lost() from error
            raise
        try:
            self._leave(lock, ())
        except Exception as error:  # the result is committed, so this is no failure
            log.warning("%s was not tidied away: %s", self.root, self.root.hide_secrets(error))

    def _keep_private(self) -> None:
        """A new result is no more open than its sources. Any other stays as open as it was."""
        dest, own = self.dest, widest_mode(self.sources, self.spool)
        if dest.is_local:
            is_there = dest.path.is_file() or any(map(Path.is_file, dest.path.rglob("*")))
            self.widest = widest_mode([dest], dest) if is_there else own
            self.storage = Disk(self.root, self.widest)
            narrow([self.root.path], own & self.widest)
        elif ~own & 0o044:
            with suppress(OSError):  # most jobs never need it
                self.spool.path.mkdir(own, parents=True, exist_ok=True)

    def _place_for_receipt(self) -> Location | None:
        """Named by the very result that it is for."""
        with suppress(OSError):
            if self.dest.is_local:
                status = self.dest.path.stat()
                return self.root / f"receipt-{status.st_ino}-{status.st_mtime_ns}"
        return None

    def receipt_set_aside(self) -> Location | None:
        return file if (file := self._place_for_receipt()) and file.exists() else None

    def set_receipt_aside(self) -> None:
        if (file := self._place_for_receipt()) and (receipt := receipt_of(self.dest)).exists():
            self.storage.write(file, receipt.read_bytes())

    def swap_in(self, folder: Location) -> None:
        """Put it in the destination's place, and the old result in `replaced`."""
        self.replaced.remove()
        system.replace(folder.url, self.replaced.url)  # no run must resume with the old files
        if not system.exchange(self.replaced.url, self.dest.url):
            system.replace(self.dest.url, self._aside.url)
            system.replace(self.replaced.url, self.dest.url)
            system.replace(self._aside.url, self.replaced.url)
        system.sync(self.dest.path.parent)

    def _go_back(self) -> None:
        """To the old result and its receipt, if a run was stopped just before its commit."""
        if self.dest.is_local and self._aside.exists() and not self.dest.exists():
            self.storage.move([(self._aside, self.dest)])
        if receipt := self.receipt_set_aside():
            self.storage.move([(receipt, receipt_of(self.dest))])

    def _fence_off_earlier_runs(self) -> None:
        if self._clear(lambda name: name.startswith(OWN_PREFIX)):
            names = (self.root.name, self.dest.name)
            objects.abort_uploads(self.root.parent, names, self.confirm_held)
        else:
            self._is_empty = self.root.is_s3

    def _leave(self, lock: FileLock | Lease, spared: tuple[str, ...] | None) -> None:
        """With None, all the work is spared."""
        try:
            if lock.is_held():
                self._go_back()
                self.spool.remove()
                if spared is not None:
                    self._clear(lambda name: name not in spared)
        finally:
            lock.release()

    def drop_work(self) -> None:
        self._clear(lambda name: name != _PUBLISHING)

    def folder_for(self, key: str) -> Location:
        """The folder of the job with this key. Work left by any other job is dropped."""
        was_empty, self._is_empty, self._has_begun = self._is_empty, False, True
        if not was_empty:
            self._clear(lambda name: name not in (key, _PUBLISHING, "spool"))
        (folder := self.root / key).make_dir()
        return replace(folder, began_empty=was_empty)

    def _clear(self, goes: Callable[[str], bool]) -> bool:
        """Delete the entries that `goes` picks. Tells whether an earlier run has left anything."""
        if not self.root.is_s3:
            for name in filter(goes, set(self.root.children()) - {"lock"}):
                self.confirm_held()
                (self.root / name).remove()
            return False
        listing = objects.listing(self.root)
        tops = {name: name.partition("/")[0] for name in listing}
        doomed = {n: listing[n] for n, top in tops.items() if top != "lock" and goes(top)}
        objects.delete_listed(self.root, doomed, self.confirm_held)
        return len(listing) > 1

    def _lost(self) -> TemporaryError:
        return TemporaryError(
            f"this run lost its lock on {self.dest} while it was stalled", "Try again."
        )

    def confirm_held(self) -> None:
        if self._lock is None or not self._lock.is_held():
            raise self._lost()

    def mark_publishing(self, job: str = "") -> None:
        """Notes that whatever is incomplete at the destination from now on is our own doing."""
        self.confirm_held()
        file = self.root / _PUBLISHING
        # A stopped job's changes are still to be reported, even if this one stops too.
        earlier = file.read_bytes() if file.is_local and file.exists() else b""
        file.write_bytes(f"{job} {uuid.uuid4().hex} ".encode() + earlier)

    def was_publishing(self, job: str = "") -> bool:
        """Whether that job was, or any job if none is named."""
        file = self.root / _PUBLISHING
        return file.exists() and (not job or job.encode() in file.read_bytes().split())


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
