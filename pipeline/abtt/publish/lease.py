"""The lock on a destination in an object store."""

import json
import logging
import os
import threading
import time
import uuid
from contextlib import suppress
from typing import Any

import psutil

from abtt.publish.locks import busy
from abtt.storage import clock, objects, system
from abtt.storage.location import Location

log = logging.getLogger(__name__)

HEARTBEAT_SECONDS = 2.0
LEASE_SECONDS = 30.0
_TRUSTED_SHARE = 2 / 3  # of a lease, after which its holder asks again before it changes anything


def _has_died_here(holder: dict[str, Any]) -> bool:
    if holder.get("machine") is None or holder["machine"] != system.process_space():
        return False
    try:
        return psutil.Process(holder["pid"]).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def _clocks() -> tuple[float, float]:
    """The monotonic clock stands still while a laptop sleeps, and the other can be set back."""
    return clock.now(), time.time()


def _read(file: Location) -> dict[str, Any] | None:
    try:
        fs, path = file.remote()
        return dict(json.loads(fs.cat_file(path)))
    except FileNotFoundError:
        return None
    except (ValueError, TypeError):
        return {}


def _is_alive(file: Location, dest: Location) -> bool:
    first = _read(file)
    if first is None or _has_died_here(first):
        return False
    log.info("%s is locked; watching whether its holder is alive", dest)
    deadline = clock.now() + LEASE_SECONDS
    while clock.now() < deadline:
        clock.sleep(HEARTBEAT_SECONDS / 4)
        if _read(file) != first:
            return True
    return False


def _highest(names: dict[str, Any]) -> int:
    return max((int(name) for name in names if name.isdigit()), default=-1)


class Lease:
    """Numbered files made by conditional put, of which the highest holds.

    The holder rewrites its file as a heartbeat, and a contender watches for a change, so no two
    clocks have to agree. Each writes its own file and then looks at the other's. So if a stalled
    holder wakes just as a contender takes over, at least one of them gives way.
    """

    def __init__(self, folder: Location, dest: Location) -> None:
        self._folder = folder / "lock"
        self._folder.make_dir()
        self._identity = {
            "run": uuid.uuid4().hex,
            "machine": system.process_space(),
            "pid": os.getpid(),
        }
        self._earlier = objects.listing(self._folder)
        self._number = _highest(self._earlier) + 1
        if self._number and _is_alive(self._folder / str(self._number - 1), dest):
            raise busy(dest)
        self._file, self._beats = self._folder / str(self._number), 0
        self._renewed_at = _clocks()
        if not self._file.write_if_absent(self._content()):
            raise busy(dest)
        others = objects.listing(self._folder)
        own = others.pop(self._file.name, None)
        self._version: str | None = str(own["version"]) if own else None  # None: it is lost
        if not self._version or any(found != self._earlier.get(n) for n, found in others.items()):
            if self._version:
                objects.delete_if(self._file, self._version)
            raise busy(dest)
        self._renewing, self._stop = threading.Lock(), threading.Event()
        self._heart = threading.Thread(target=self._beat, name="abtt-lease", daemon=True)
        self._heart.start()

    def _content(self) -> bytes:
        self._beats += 1
        return json.dumps({**self._identity, "beat": self._beats}).encode()

    def _beat(self) -> None:
        while self._version and not self._stop.wait(HEARTBEAT_SECONDS):
            with suppress(Exception):  # after enough missed beats, `is_held` asks for itself
                self.renew()

    def renew(self) -> bool:
        """Ask the server. A lease that is lost stays lost."""
        with self._renewing:
            if not self._version:
                return False
            started = _clocks()
            version = objects.replace_if(self._file, self._version, self._content())
            listing = objects.listing(self._folder)
            # An earlier beat may have arrived although its answer did not.
            if not version and (_read(self._file) or {}).get("run") == self._identity["run"]:
                found = str(listing[self._file.name]["version"])
                version = objects.replace_if(self._file, found, self._content())
                listing = objects.listing(self._folder)
            self._version = version if _highest(listing) == self._number else None
            self._renewed_at = started
            return self._version is not None

    def is_held(self) -> bool:
        """With no request, as long as no contender can have seen a whole lease of silence."""
        age = max(now - then for now, then in zip(_clocks(), self._renewed_at, strict=True))
        is_fresh = age < _TRUSTED_SHARE * LEASE_SECONDS
        return self._version is not None and (is_fresh or self.renew())

    def release(self) -> None:
        self._stop.set()
        self._heart.join(LEASE_SECONDS)
        if self.is_held() and self._version:
            # Ours goes last: until then it keeps others out.
            for name, found in self._earlier.items():
                objects.delete_if(self._folder / name, found["version"])
            objects.delete_if(self._file, self._version)
            if not self._folder.is_s3:
                self._folder.remove_if_empty()
                self._folder.parent.remove_if_empty()
