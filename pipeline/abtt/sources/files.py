"""A path or a URL, looked at once: what lies there, what identifies it, and how it is opened."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from copy import copy
from dataclasses import replace
from functools import cached_property

from abtt.errors import InputError, UsageError, keeps_work
from abtt.formats.detect import open_source, parts_at
from abtt.formats.folders.part_file import PartFile
from abtt.formats.models.model import Model
from abtt.formats.registry import OWN_OPTIONS
from abtt.options import flag_of
from abtt.publish.dataset import refuse_half_published
from abtt.publish.links import first_versions, modified
from abtt.publish.workspace import followed
from abtt.sources.input import Fingerprint, Input
from abtt.sources.source import ParsedSource, Source, StoreSource
from abtt.storage import system
from abtt.storage.digest import digest
from abtt.storage.failures import expected_failures
from abtt.storage.location import Location
from abtt.storage.survey import surveyed
from abtt.storage.tree import Tree
from abtt.store.manifest import is_store
from abtt.store.pointer import VERSION, newest
from abtt.store.reader import Store
from abtt.table.request import Request
from abtt.table.sidecar import sidecar_of


@contextmanager
def reading_of(location: Location) -> Iterator[None]:
    """What looks missing or damaged may only be halfway through its own job's commit."""
    with expected_failures(location, reading=True):
        try:
            with expected_failures(location, reading=True):
                yield
        except InputError as error:
            if not keeps_work(error):
                glob = Tree.of_glob(location)
                refuse_half_published(followed(glob.root if glob else location))
            raise


def _links_to(location: Location) -> list[int]:
    """When each link on the way was made. One that is turned and turned back is a new link."""
    paths = (location.path, *location.path.parents) if location.is_local else ()
    return [path.lstat().st_ctime_ns for path in paths if system.is_link(path)]


class FileInput(Input):
    """A file, a folder or a glob. Side inputs are these too, so they get a source's checks."""

    location: Location

    def __init__(self, given: Location) -> None:
        with reading_of(given):
            # On S3, later questions about it and its vocabulary get the answers of this moment.
            self.location = location = newest(surveyed([given, sidecar_of(given)]))
            self.links = _links_to(given)
            self.store = Store(location) if is_store(location) else None
            self.parts = None if self.store else parts_at(location)
            for folder in self.parts.folders if self.parts else ():
                refuse_half_published(followed(folder))
        self.name = str(location)
        self._first_version = first_versions()
        if self.parts and location.is_local:
            files = [
                replace(file, version=self._steady(file.location, file.version))
                for file in self.parts.files
            ]
            self.parts = replace(self.parts, files=files)

    def _steady(self, file: Location, version: str | None) -> str | None:
        """A local file's version, which our own hard links to that file do not change."""
        if self._is_in_a_version:
            return modified(version)
        return version and self._first_version(file, version)

    @cached_property
    def _is_in_a_version(self) -> bool:
        """Versions share parts by hard links, and each new link sets a part's change time."""
        steps = os.path.realpath(self.location.url).split(os.sep) if self.location.is_local else ()
        return any(map(VERSION.fullmatch, steps))

    @cached_property
    def fingerprint(self) -> Fingerprint:
        found = self._fingerprint_as_listed()
        if self.location.is_local and not (self.parts or self.location.is_dir()):
            found["version"] = self._steady(self.location, found["version"])
        if self.parts and (schema := self.parts.files[0].log_schema):  # it can change by itself
            found["schema"] = digest(str(schema).encode())
        return found

    def _fingerprint_as_listed(self) -> Fingerprint:
        location, parts = self.location, self.parts
        with reading_of(location):
            if location.is_hub_model:
                return {"size": None, "version": Model(location).version()}
            if self.store:
                return self.store.fingerprint()
            if not parts and Tree.of_glob(location):  # it matches no parts; opening it says so
                return {"size": 0, "version": None}
            found = (parts or location).fingerprint()
            if not location.is_http and sidecar_of(location).exists_beside(location):
                found["vocabulary"] = sidecar_of(location).fingerprint()
            return found

    def has_changed(self) -> bool:
        if self.location.is_hub_model:
            return False  # it is read at the commit that it had
        try:
            now = FileInput(self.location)
            return (now.fingerprint, now.links) != (self.fingerprint, self.links)
        except InputError as error:
            if not keeps_work(error):
                return True  # it is gone
            if self.location.is_http:
                return False  # a signed URL may expire once it has been read
            raise

    def only(self, files: list[PartFile]) -> "FileInput":
        """The same source, with these of its parts."""
        assert self.parts
        chosen = copy(self)
        chosen.parts = replace(self.parts, files=files)
        return chosen

    def open(self, request: Request, spool: Location) -> Source:
        location = self.location
        if not self.store:
            with reading_of(location):
                reading = open_source(location, request, spool, self.parts)
            return ParsedSource(reading, request, location)
        for name in ("member", *OWN_OPTIONS):
            if getattr(request, name) is not None:
                raise UsageError(
                    f"{flag_of(name)} has no use with the store {location}", "Leave it out."
                )
        return StoreSource(self.store, request)
