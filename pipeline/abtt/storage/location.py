"""The few operations that the product needs on a file or a folder, wherever it is."""

import io
import os
import posixpath
import stat
import uuid
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import dataclass, field
from typing import Any, BinaryIO, cast

import numpy as np

from abtt.errors import DeniedError, InputError, UsageError, require
from abtt.storage import system, uncached
from abtt.storage.address import Address
from abtt.storage.failures import at_storage
from abtt.storage.fingerprints import combined_fingerprint, local_fingerprint, remote_fingerprint
from abtt.storage.mirror import Mirror
from abtt.storage.remote import RemoteFile, is_arrow
from abtt.storage.uploads import upload


@dataclass(frozen=True)
class Found:
    """What a survey saw. On S3, one name can be both an object and a folder."""

    file: dict[str, Any] | None = None  # its fingerprint
    is_folder: bool = False


@dataclass(frozen=True, repr=False)
class Location(Address):
    # These spare requests, and pass to each location that is derived from this one.
    survey: Mapping[str, Found] = field(default_factory=dict, compare=False)  # by URL
    began_empty: bool = field(default=False, compare=False)  # it holds no earlier run's work
    mirror: Mirror | None = field(default=None, compare=False)

    def __getstate__(self) -> dict[str, Any]:
        # A worker must see the storage for itself.
        return {**vars(self), "survey": {}, "mirror": None}

    def remote(self) -> tuple[Any, str]:
        """The fsspec file system, and the path within it."""
        import fsspec

        from abtt.storage.s3_client import client_options, prepare

        if self.is_s3:
            require("s3fs", "cluster")
        try:
            # A cached listing would hide another client's commit.
            options = {**client_options(self), "use_listings_cache": False}
            with at_storage(self):  # some file systems connect as they are made
                fs, path = fsspec.core.url_to_fs(self.url, **options)
                if type(fs).__name__ == "S3FileSystem":
                    prepare(fs)
        except (ImportError, ValueError) as error:
            raise UsageError(
                f"cannot open {self}: {self.hide_secrets(error)}",
                "Check the URL's scheme, and install the fsspec package that serves it.",
            ) from None
        return fs, path

    @contextmanager
    def asking(self) -> Iterator[tuple[Any, str]]:
        """`remote`, for requests whose faults are to be classified."""
        with at_storage(self):
            yield self.remote()

    def _surveyed(self) -> Found | None:
        """None where it is not known."""
        for url, found in self.survey.items():
            if not found.is_folder and self.url.startswith(f"{url}/"):
                return Found()
        return self.survey.get(self.url)

    def _kind(self) -> str | None:
        """By `info`, since fsspec's `exists` and `isdir` answer no when the storage fails."""
        with suppress(FileNotFoundError, NotADirectoryError), self.asking() as (fs, path):
            return str(fs.info(path)["type"])
        return None

    @property
    def _has_own_probes(self) -> bool:
        """Those of s3fs let faults through, and a cached hub model must open offline."""
        return self.is_s3 or self.url.startswith("hf://")

    @property
    def _can_bypass_cache(self) -> bool:
        return self.is_local and system.has_direct_io()

    def exists(self) -> bool:
        if self.is_local:
            return os.path.lexists(self.url)
        if found := self._surveyed():
            return found != Found()
        if not self._has_own_probes:
            return self._kind() is not None
        with self.asking() as (fs, path):
            return fs.exists(path)

    def exists_beside(self, readable: "Location") -> bool:
        """To a reader who may not list, S3 denies a missing object instead of saying so."""
        try:
            return self.exists()
        except DeniedError:
            if self._may_list() or not readable.exists():
                raise
            return False

    def _may_list(self) -> bool:
        with suppress(DeniedError):
            self.children()
            return True
        return False

    def is_dir(self) -> bool:
        if self.is_local or self.is_http:
            return os.path.isdir(self.url)
        if self.is_hub_model:  # to list it would need the network, although it may be cached
            return False
        if found := self._surveyed():
            return found.is_folder
        if not self._has_own_probes:
            return self._kind() == "directory"
        try:
            with self.asking() as (fs, path):
                return fs.isdir(path)
        except DeniedError as denial:
            # An object can be read without the right to list.
            if not denial.is_setting:
                with suppress(DeniedError):
                    if self._kind() == "file":
                        return False
            raise

    def fingerprint(self) -> dict[str, Any]:
        """The size of a file or folder, and a version that changes with its content, or None."""
        if self.is_http:
            from abtt.storage.http import HttpFile

            with HttpFile(self.url, self.stall_timeout) as file:
                return {"size": file.size, "version": file.version}
        if self.is_dir():
            return combined_fingerprint(self.listing())
        if self.is_local:
            if not stat.S_ISREG(os.stat(self.url).st_mode):
                raise InputError(f"{self} is a pipe or a device", "Save its content to a file.")
            return local_fingerprint(self.url)
        if (found := self._surveyed()) and found.file:
            return dict(found.file)
        with self.asking() as (fs, path):
            return remote_fingerprint(fs.info(path))

    def size(self) -> int:
        return self.fingerprint()["size"]

    def children(self) -> list[str]:
        """The names directly inside this folder; none if it does not exist."""
        try:
            if self.is_local:
                return sorted(os.listdir(self.url))
            with self.asking() as (fs, path):
                return sorted(posixpath.basename(p.rstrip("/")) for p in fs.ls(path, detail=False))
        except FileNotFoundError:
            return []

    def files(self) -> dict[str, int]:
        """The size of every file below this folder, by relative path."""
        return {name: file["size"] for name, file in self.listing().items()}

    def listing(self) -> dict[str, dict[str, Any]]:
        """The fingerprint of every file below this folder, by relative path."""
        if self.is_local:
            top = os.path.join(self.url, "")
            paths = (os.path.join(at, name) for at, _, names in os.walk(top) for name in names)
            found = {p[len(top) :].replace(os.sep, "/"): p for p in filter(os.path.isfile, paths)}
            order = sorted(found, key=lambda name: os.path.normcase(name).split(os.sep))
            return {name: local_fingerprint(found[name]) for name in order}
        with self.asking() as (fs, path):
            listing = sorted(fs.find(path, detail=True).items())
        return {posixpath.relpath(name, path): remote_fingerprint(info) for name, info in listing}

    def open(self, read_ahead: bool = True, ahead_bytes: int = 8 << 20) -> BinaryIO:
        if self.is_local:
            return open(self.url, "rb")
        if self.is_http:
            from abtt.storage.http import open_http

            return open_http(self.url, self.stall_timeout)
        found, ahead = self._surveyed(), ahead_bytes if read_ahead else 1 << 16
        if found == Found():
            raise FileNotFoundError(str(self))
        if found and found.file and 0 < found.file["size"] < ahead:  # one request, and not two
            content = self._fetch_range(0, ahead)
            if len(content) < ahead:  # else it has grown since
                return io.BytesIO(content)
        with self.asking() as (fs, path):
            return cast(BinaryIO, RemoteFile(fs.open(path, "rb", block_size=ahead), self))

    def read_bytes(self) -> bytes:
        if self.is_s3 and not self._surveyed():  # `open` would first ask for its size
            return self._fetch_range(0, 1 << 50)
        with self.open() as file:
            return file.read()

    def read_range(self, offset: int, length: int, cached: bool = True) -> np.ndarray:
        """Up to `length` bytes from `offset`, as uint8."""
        if not length:
            return np.empty(0, np.uint8)
        if self.is_local or self.is_http:
            with self.open() as file:
                if self._can_bypass_cache and (not cached or uncached.outgrows_cache(file)):
                    return uncached.read(file, offset, length)
                data = np.empty(length, np.uint8)
                file.seek(offset)
                return data[: file.readinto(data)]  # type: ignore[attr-defined]
        if self.mirror:
            data = np.empty(length, np.uint8)
            if self.mirror.read(self.url, offset, data.data):
                return data
        return np.frombuffer(self._fetch_range(offset, length), np.uint8)

    def _fetch_range(self, offset: int, length: int) -> bytes:
        with self.asking() as (fs, path):
            if is_arrow(fs):  # its cat_file fails on a range that starts at 0
                with fs.open(path, "rb") as file:
                    file.seek(min(offset, fs.size(path)))
                    return file.read(length)
            try:
                return fs.cat_file(path, start=offset, end=offset + length)
            except OSError as error:
                # S3 rejects a range that starts past the end, where a file would give no bytes.
                if isinstance(error, FileNotFoundError | PermissionError) or self.size() > offset:
                    raise
                return b""

    def open_for_one_pass(self) -> BinaryIO:
        """Like `open`, but around the page cache if the file is too big to gain from it."""
        file = self.open()
        bypasses = self._can_bypass_cache and uncached.outgrows_cache(file)
        return uncached.DirectReader(file) if bypasses else file  # type: ignore[return-value]

    @contextmanager
    def create(
        self,
        staging: "Location | None" = None,
        cached: bool = True,
        expected_size: int = 0,
        mode: int = 0o666,
    ) -> Iterator[BinaryIO]:
        """Write a file that appears whole or not at all. A local one grows in `staging`.

        A remote one that may pass 100 GB needs `expected_size`, which sets the size of its parts.
        """
        if self.is_local:
            partial = ((staging or self.parent) / f"{uuid.uuid4().hex}.partial").url
            try:
                writing = uncached.writing if self._can_bypass_cache and not cached else nullcontext
                opener = lambda path, flags: os.open(path, flags, mode & 0o666)  # noqa: E731
                with open(partial, "wb", opener=opener) as file, writing(file) as out:
                    yield out
                system.replace(partial, self.url)
            except BaseException:
                system.delete(partial)
                raise
            return
        with upload(*self.remote(), expected_size) as out:
            yield self.mirror.copying(self.url, out) if self.mirror else out

    def write_bytes(
        self,
        data: bytes,
        staging: "Location | None" = None,
        synced: bool = False,
        mode: int = 0o666,
    ) -> None:
        """Whole or not at all, as `create`. If `synced`, that also holds after a power cut."""
        if self.is_local:
            with self.create(staging, mode=mode) as file:
                file.write(data)
                if synced:
                    file.flush()
                    system.sync_descriptor(file.fileno())
            if synced:
                system.sync(self.path.parent)
        else:
            with self.asking() as (fs, path):
                fs.pipe_file(path, data)

    def write_if_absent(self, data: bytes) -> bool:
        """A conditional put. Tells whether this call made the file."""
        fs, path = self.remote()
        try:
            fs.pipe_file(path, data, mode="create")
        except OSError:
            # Servers report a lost race in different ways, and a retried put can lose to itself.
            if not self.exists():
                raise
            return self.read_bytes() == data
        return True

    def make_dir(self, parents: bool = True) -> None:
        if self.is_local:
            self.path.mkdir(parents=parents, exist_ok=True)
        elif not self.is_s3:  # there it would create the bucket
            fs, path = self.remote()
            fs.makedirs(path, exist_ok=True)

    def remove(self) -> None:
        """Delete a file or a whole folder, if it is there."""
        with suppress(FileNotFoundError):
            if not self.is_local:
                fs, path = self.remote()
                # One by one: fsspec's own rm would read brackets in a name as a pattern.
                for name in fs.find(path):
                    fs.rm_file(name)
                if fs.isdir(path):
                    with suppress(OSError):
                        for folder in sorted({path, *fs.find(path, withdirs=True)}, reverse=True):
                            fs.rmdir(folder)
            elif os.path.isdir(self.url) and not system.is_link(self.url):
                system.delete_tree(self.url)
            else:
                system.delete(self.url)

    def remove_if_empty(self) -> None:
        """For remote file systems that, unlike S3, have folders of their own."""
        if self.is_dir() and not self.children():
            fs, path = self.remote()
            with suppress(OSError):
                fs.rmdir(path)
