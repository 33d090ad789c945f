"""Parts that an update takes into its new folder by hard links, and how they keep their versions.

A file's version includes its change time, which each link made or removed sets. So a note beside
the data set gives each such part's first version, and the one that stands for it now. While the
latter is not known, the part's hash tells whether it is still the same.
"""

import os
import shutil
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Any

from abtt.errors import InputError
from abtt.publish.changes import Move
from abtt.publish.kept import kept_folder
from abtt.publish.workspace import Workspace
from abtt.storage import objects
from abtt.storage.digest import HashedRange
from abtt.storage.fingerprints import local_fingerprint
from abtt.storage.location import Location
from abtt.store.versioned import JsonFormat


@dataclass(frozen=True)
class _Linked:
    size: int
    hash: str
    first: str
    now: str | None = None


@dataclass(frozen=True)
class _Note:
    parts: dict[str, _Linked]


_NOTES = JsonFormat("abtt-links", 1, _Note, "Delete it.")


def share(pair: Move) -> None:
    """Parts are never changed in place, so on a disk two folders can hold one file."""
    source, target = pair
    if not source.is_local:
        objects.copy(source, target)
        return
    target.parent.make_dir()
    target.remove()
    try:
        os.link(source.url, target.url)
    except OSError:
        shutil.copy2(source.url, target.url)


def has_hard_links(work: Location) -> bool:
    (file := work / "linked").write_bytes(b"")
    (link := work / "link").remove()
    with suppress(OSError):
        os.link(file.url, link.url)
    return link.exists()


def modified(version: str | None) -> str | None:
    """A local file's version, without its change time."""
    return version and version.partition("-")[0]


class Links:
    def __init__(self, folder: Location) -> None:
        self._folder, self._file = folder, kept_folder(folder) / "links.json"
        self.parts: dict[str, _Linked] = {}
        with suppress(OSError, InputError):  # without it, parts only look changed
            if note := _NOTES.read(self._file):
                self.parts = note.parts

    def first_version(self, name: str, version: str) -> str:
        """Of the part that now has this version."""
        if not (part := self.parts.get(name)) or modified(version) != modified(part.first):
            return version
        if part.now or version == part.first:
            return part.first if version == part.now else version
        is_same = HashedRange(name, 0, part.size, part.hash).is_intact(self._folder)
        return part.first if is_same else version

    def _version(self, name: str) -> str:
        return str(local_fingerprint((self._folder / name).url)["version"])

    def _save(self, parts: dict[str, _Linked], workspace: Workspace) -> None:
        self.parts = parts
        workspace.storage.write(self._file, _NOTES.encode(_Note(parts)))

    def begin(self, kept: Mapping[str, Any], workspace: Workspace) -> None:
        """Before these parts of the manifest are linked."""
        firsts = {name: self.first_version(name, self._version(name)) for name in kept}
        self._save({n: _Linked(p.size, p.hash, firsts[n]) for n, p in kept.items()}, workspace)

    def end(self, workspace: Workspace, checks: bool = False) -> None:
        """Once the other links are gone. After a kill, anything may have happened meanwhile."""
        if not all(part.now for part in self.parts.values()):
            now = {name: self._version(name) for name in self.parts}
            same = (n for n in now if not checks or self.first_version(n, now[n]) != now[n])
            self._save({name: replace(self.parts[name], now=now[name]) for name in same}, workspace)


def first_versions() -> Callable[[Location, str], str]:
    """For local files, however they are reached. Each folder is looked at once."""

    @cache
    def notes_above(folder: Path) -> list[tuple[Path, Links]]:
        if folder == folder.parent:
            return []
        links = Links(Location.parse(folder))
        return [(folder, links)] if links.parts else notes_above(folder.parent)

    @cache
    def notes_for(parent: str) -> list[tuple[str, Links]]:
        """Each with the start of its names for the files in `parent`."""
        real = Path(os.path.realpath(parent))
        return [(real.relative_to(top).as_posix(), links) for top, links in notes_above(real)]

    def first_version(file: Location, version: str) -> str:
        path = os.path.realpath(file.url) if os.path.islink(file.url) else file.url
        parent, name = os.path.split(path)
        for start, links in notes_for(parent):
            return links.first_version(name if start == "." else f"{start}/{name}", version)
        return version

    return first_version
