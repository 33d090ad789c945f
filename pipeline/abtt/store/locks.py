"""One run at a time for a destination, and never blocked by a dead one."""

import fcntl
import json
import logging
import os
import socket
import threading
import time
import uuid
from contextlib import suppress
from pathlib import Path
from typing import Any

import psutil

from abtt.errors import TemporaryError
from abtt.files.location import Location

log = logging.getLogger(__name__)

HEARTBEAT_SECONDS = 2.0
LEASE_SECONDS = 30.0


class Busy(TemporaryError):
    """Another run holds the destination."""


def _busy(dest: Location) -> Busy:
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
            fcntl.flock(self._descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError as error:
            os.close(self._descriptor)
            raise _busy(self._dest) if isinstance(error, BlockingIOError) else error from None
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
            self._path.unlink()
        os.close(self._descriptor)
        with suppress(OSError):
            self._path.parent.rmdir()


def _machine() -> str | None:
    """Names the space in which process ids mean something: containers can share a host name."""
    try:
        boot = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
        return f"{socket.gethostname()} {boot} {os.readlink('/proc/self/ns/pid')}"
    except OSError:
        return None


def _has_died_here(holder: dict[str, Any]) -> bool:
    if holder.get("machine") is None or holder["machine"] != _machine():
        return False
    try:
        return psutil.Process(holder["pid"]).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


class Lease:
    """A lock for object stores: numbered files made by conditional put; the highest one holds.

    The holder rewrites its file as a heartbeat. A contender watches for a change rather than
    comparing times, so no clocks have to agree.
    """

    def __init__(self, folder: Location, dest: Location) -> None:
        self._folder = folder / "lock"
        self._folder.make_dir()
        self._identity = {"run": uuid.uuid4().hex, "machine": _machine(), "pid": os.getpid()}
        latest = self._latest()
        if latest is not None and self._is_alive(self._folder / str(latest), dest):
            raise _busy(dest)
        self._number = 0 if latest is None else latest + 1
        self._file = self._folder / str(self._number)
        if not self._file.write_if_absent(self._content(0)) or not self.is_held():
            raise _busy(dest)
        self._stop = threading.Event()
        self._heart = threading.Thread(target=self._beat, name="abtt-lease", daemon=True)
        self._heart.start()

    def _latest(self) -> int | None:
        return max((int(n) for n in self._folder.children() if n.isdigit()), default=None)

    def _content(self, beat: int) -> bytes:
        return json.dumps({**self._identity, "beat": beat}).encode()

    @staticmethod
    def _read(file: Location) -> dict[str, Any] | None:
        try:
            fs, path = file.remote()
            return dict(json.loads(fs.cat_file(path)))
        except FileNotFoundError:
            return None
        except (ValueError, TypeError):
            return {}

    def _is_alive(self, file: Location, dest: Location) -> bool:
        first = self._read(file)
        if first is None or _has_died_here(first):
            return False
        log.info("%s is locked; watching whether its holder is alive", dest)
        deadline = time.monotonic() + LEASE_SECONDS
        while time.monotonic() < deadline:
            time.sleep(HEARTBEAT_SECONDS / 4)
            if self._read(file) != first:
                return True
        return False

    def _beat(self) -> None:
        beat = 0
        while not self._stop.wait(HEARTBEAT_SECONDS):
            beat += 1
            # A missed beat is harmless: the commit checks the lease again.
            with suppress(Exception):
                if self.is_held():
                    self._file.write_bytes(self._content(beat))

    def is_held(self) -> bool:
        holder = self._read(self._file) or {}
        return holder.get("run") == self._identity["run"] and self._latest() == self._number

    def release(self) -> None:
        self._stop.set()
        self._heart.join()
        if self.is_held():
            # Ours goes last: until then it keeps others out.
            for name in self._folder.children():
                if name != self._file.name:
                    (self._folder / name).remove()
            self._file.remove()
            self._folder.remove_if_empty()
            self._folder.parent.remove_if_empty()
