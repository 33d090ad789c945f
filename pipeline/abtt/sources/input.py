"""What a job asks of a source outside the program, and which kind of source an address names."""

import os
from abc import ABC, abstractmethod
from collections.abc import Sequence
from pkgutil import resolve_name
from typing import Any

from abtt.sources.source import Source
from abtt.storage.location import Location
from abtt.table.request import Request

Fingerprint = dict[str, Any]  # its `version` is None where nothing identifies the content
# By a URL's scheme, the class that takes such an address, as "module:Class". It is imported on use.
KINDS = dict.fromkeys(("postgresql", "postgres"), "abtt.sources.postgres:PostgresInput")
_FILES = "abtt.sources.files:FileInput"


class Input(ABC):
    name: str  # for messages and records, so it holds no secret
    location: Location | None = None  # of its files, which no job may overwrite
    links: Sequence[int] = ()  # saved work is used again only while these stay the same too

    @property
    @abstractmethod
    def fingerprint(self) -> Fingerprint:
        """Its version, as it was first seen. A job on the same version is not done again."""

    @abstractmethod
    def has_changed(self) -> bool:
        """Since it was first seen. If so, the result is not published."""

    @abstractmethod
    def open(self, request: Request, spool: Location) -> Source:
        """Read no more than tells its shape. `spool` is a local folder for content to unpack."""


def _kind_of(source: Any) -> str | None:
    has_scheme = isinstance(source, str) and "://" in source
    return KINDS.get(source.partition("://")[0]) if has_scheme else None


def is_path(source: Any) -> bool:
    """Whether it names files, and not a database or a table in memory."""
    return isinstance(source, str | os.PathLike) and not _kind_of(source)


def as_input(source: Any) -> Any:
    """The `Input` at an address. Anything else is given back as it is."""
    if kind := _kind_of(source):
        return resolve_name(kind)(source)
    if isinstance(source, str | os.PathLike | Location):
        return resolve_name(_FILES)(Location.parse(source))
    return source
